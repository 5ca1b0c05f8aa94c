# Values that turn on every option, for `helm lint` and the tests of what the chart renders.
image: {repository: localhost/berth, tag: test}
replicas: 3
ipv6: true
pod:
  annotations: {example.com/note: orchestrator}
  labels: {team: canvas}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
  imagePullSecrets: [{name: registry}]
  priorityClassName: high
keys: {existingSecret: my-keys}
database: {existingSecret: my-database, existingSecretKey: uri}
forge: {kind: github, organisation: acme, appId: 12345678, clientId: Iv1.abc, existingSecret: my-forge}
gateway: {existingSecret: my-gateway}
ingress:
  host: berth.example.com
  className: public
  annotations: {example.com/note: ingress}
  tlsSecret: api-tls
  previewDomain: previews.example.net
  previewTlsSecret: previews-tls
arbiter:
  replicas: 3
  resources: {limits: {memory: 1Gi}}
  host: arbiter.example.com
  tlsSecret: arbiter-tls
  database:
    existingSecret: my-arbiter-database
    existingSecretKey: dsn
    egress: [{to: [{ipBlock: {cidr: 10.8.8.8/32}}], ports: [{protocol: TCP, port: 6432}]}]
  extraEnv: [{name: PGSSLROOTCERT, value: /etc/database-ca/ca.crt}]
  extraVolumes: [{name: ca, configMap: {name: database-ca}}]
  extraVolumeMounts: [{name: ca, mountPath: /etc/database-ca}]
machines:
  namespace: sandboxes
  image: {repository: localhost/berth-machine, tag: test}
  poolSize: 0
  catalogue:
    images: [{name: rust, image: "localhost/rust:1", description: Rust and Cargo}]
    sizes: [{name: large, cpu: "8", memory: 16Gi, disk: 50GiB}]
  pod:
    runtimeClassName: kata
    cpuRequest: 50m
    env: [{name: HTTPS_PROXY, value: "http://10.9.9.9:3128"}]
    annotations: {example.com/note: machine}
    labels: {team: canvas}
    nodeSelector: {pool: machines}
    tolerations: [{key: machines, operator: Exists}]
    imagePullSecrets: [{name: registry}]
    priorityClassName: low
  quota: {pods: 500, requests.memory: 1Ti}
network:
  closedRanges: [203.0.113.0/24, "2001:db8:1::/48"]
  dnsRanges: [169.254.20.10/32]
  extraEgress: [{to: [{ipBlock: {cidr: 10.9.9.9/32}}], ports: [{protocol: TCP, port: 3128}]}]
  apiFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
settings:
  audit_retention: 90d
  blocked_limit: never
  close_patience: 20s
  cors_origins: ["https://a.example.com", "https://b.example.com"]
  event_retention: 7d
  timeline_retention: 7d
  forge_actions: false
  forge_shared: false
  idle_timeout: 2h
  log: info
  log_format: json
  max_lifetime: 0
  max_machines: 5
  outbox_limit: 4000000000
  owner_forges: ["gitea=https://git.example.com"]
  public_url: https://api.example.com
  push_interval: 1m
  rate_limit: 50
  start_timeout: 5m
  trusted_proxies: [10.2.0.0/16, 10.3.0.0/16]
  webhook_allow: [10.1.0.0/16]
extraEnv: [{name: NO_PROXY, value: .svc}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /etc/ca}]
