# docs/install.md walks through these. values.schema.json refuses any other.

# The server image. It also runs the arbiter, and gives each machine its daemon.
image:
  # A released chart has this filled in.
  repository: ""
  # The chart's appVersion if empty. May end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent

# 1 on SQLite and 2 on PostgreSQL if null. PostgreSQL takes more.
replicas: null

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}

# For the orchestrator's and the arbiter's Pods, as in a Pod's own metadata and spec.
pod:
  annotations: {}
  labels: {}
  nodeSelector: {}
  tolerations: []
  imagePullSecrets: []
  priorityClassName: ""

# Listen on IPv6 as well. A cluster whose Pods' first address is IPv6 needs this.
ipv6: false

keys:
  # A Secret with `operator-key`, `encryption-key` and, during a rotation, `other-encryption-key`.
  # If empty, the keys are generated once. Set it wherever the chart is rendered with `helm template`.
  existingSecret: ""

# PostgreSQL if `url` or `existingSecret` is set, and otherwise SQLite on a volume.
database:
  # postgres://USER:PASSWORD@HOST/DATABASE
  url: ""
  existingSecret: ""
  existingSecretKey: url
  volume:
    size: 10Gi
    # The cluster's default if empty.
    storageClass: ""
    existingClaim: ""

forge:
  # github, gitea, or local: bare repositories on SQLite's volume, for a trial.
  kind: local
  # The API's base. Gitea and GitHub Enterprise need it.
  url: ""
  organisation: ""
  # A GitHub App, with `appKey`. Without one, Berth uses `token`.
  appId: ""
  # A GitHub App's web flow, with `clientSecret`, by which owners connect their own accounts.
  clientId: ""
  # A Secret with `token` or `app-key`, and `client-secret` if there is a `clientId`,
  # in place of the three values below.
  existingSecret: ""
  token: ""
  appKey: ""
  clientSecret: ""

gateway:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, for the name NAME-gateway.NAMESPACE.svc.
  # If empty, they are generated once. Set it wherever the chart is rendered with `helm template`.
  existingSecret: ""

ingress:
  # The API's public name. There is no Ingress if it is empty.
  host: ""
  className: ""
  annotations: {}
  tlsSecret: ""
  # Previews are served at *.DOMAIN. Use a domain that serves nothing else. If it is empty,
  # they are at *.localhost:7420, which works through a port-forward.
  previewDomain: ""
  previewTlsSecret: ""

# Decides who holds a file. templates/_arbiter.tpl repeats these defaults.
arbiter:
  # If false, no file can be reserved, and every edit goes ahead.
  enabled: true
  # If null, 2 where the orchestrator has more than one, and otherwise 1. SQLite serves one.
  replicas: null
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  # A second public name on the Ingress, at which browsers reach it and the canvas.
  host: ""
  tlsSecret: ""
  # What tokens give as `arbiter_url`. If empty, https://HOST. Without a host it is its Service or,
  # if there is no Ingress at all, http://127.0.0.1:7422 for a port-forward.
  publicUrl: ""
  # Its own PostgreSQL if `url` or `existingSecret` is set, else the orchestrator's, else SQLite.
  database:
    url: ""
    existingSecret: ""
    existingSecretKey: url
    # Where PostgreSQL is, as a NetworkPolicy's egress rules. If empty, the arbiter may reach
    # port 5432 anywhere for its own database, and any TCP port for the orchestrator's.
    egress: []
    volume:
      size: 1Gi
      # If empty, the class of the orchestrator's volume, where the chart can see that it provisions.
      # Failing that SQLite is in an emptyDir, and reservations end with the Pod.
      storageClass: ""
      existingClaim: ""
  # For its container. On the orchestrator's database, with all three empty, it gets the PG* and
  # SSL_CERT_* of the orchestrator's extraEnv, and those extra volumes that hold no secret of Berth's.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

machines:
  # NAMESPACE-machines if empty. Close every project before you change it.
  namespace: ""
  # If false, create it yourself, labelled pod-security.kubernetes.io/enforce=restricted.
  createNamespace: true
  image:
    # A released chart has this filled in.
    repository: ""
    # The chart's appVersion if empty. May end in @sha256:DIGEST.
    tag: ""
  cpu: "2"
  memory: 2Gi
  disk: 10GiB
  # Blank machines that wait for a project.
  poolSize: 2
  # What a project may ask for besides the above: {name, image, description} and {name, cpu, memory, disk}.
  catalogue:
    images: []
    sizes: []
  # For machines' Pods. A pull Secret must be in their namespace, and cover the server image too.
  pod:
    runtimeClassName: ""
    # What each reserves, in quotes. Empty is 100m.
    cpuRequest: ""
    # For the daemon and every command, such as a proxy's variables.
    env: []
    annotations: {}
    labels: {}
    nodeSelector: {}
    tolerations: []
    imagePullSecrets: []
    priorityClassName: ""
  # The `hard` of their namespace's ResourceQuota.
  quota:
    pods: 100

network:
  # CIDRs closed to machines besides the private and link-local ones: those of your Pods, Services,
  # nodes and API server, if they are public.
  closedRanges: []
  # CIDRs of DNS servers besides kube-system's kube-dns, such as 169.254.20.10/32 for NodeLocal DNSCache.
  dnsRanges: []
  # More that machines may reach, as a NetworkPolicy's egress rules.
  extraEgress: []
  # Who may reach the API and the arbiter, and the metrics of both, as a NetworkPolicy's peers.
  # If empty, the Pods of every namespace but the machines'.
  apiFrom: []
  metricsFrom: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap labelled grafana_dashboard=1, for Grafana's sidecar.
  dashboard: false
  # On all three, for your Prometheus to select them by.
  labels: {}

# Settings of docs/configuration.md that have no value above, by their keys: {idle_timeout: 2h}.
settings: {}

# For the orchestrator's container: a proxy's variables, say, or a CA's certificate.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
