{{- $arbiter := include "berth.arbiter" . | fromJson -}}
{{- if $arbiter.enabled -}}
{{- $name := include "berth.name" . -}}
{{- $postgres := ne $arbiter.store "sqlite" -}}
{{- $own := eq $arbiter.store "own" -}}
{{- $database := ternary $arbiter.database .Values.database $own -}}
{{- $volume := $arbiter.database.volume -}}
{{- $class := include "berth.arbiterStorageClass" . -}}
{{- $extras := include "berth.arbiterExtras" . | fromJson -}}
{{- $any := ternary "[::]" "0.0.0.0" .Values.ipv6 -}}
{{- $settings := dict
  "data_dir" "/var/lib/berth"
  "arbiter_listen" (printf "%s:7422" $any)
  "arbiter_metrics_listen" (printf "%s:7424" $any)
  "arbiter_keys_url" (printf "http://%s.%s.svc:7420/.well-known/jwks.json" $name .Release.Namespace)
  "arbiter_database_url_file" (ternary "/etc/berth/database/url" "" $postgres)
  "public_url" "http://127.0.0.1:7420"
  "preview_url" "http://*.localhost:7420"
-}}
{{- with .Values.ingress.host }}{{ $_ := set $settings "public_url" (printf "https://%s" .) }}{{ end -}}
{{- with .Values.ingress.previewDomain }}{{ $_ := set $settings "preview_url" (printf "https://*.%s" .) }}{{ end -}}
{{- $shared := pick (.Values.settings | default dict) "cors_origins" "log" "log_format" "public_url" "preview_url" -}}
{{- $settings = merge $shared $settings -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "-arbiter") | nindent 2 }}
spec:
  replicas: {{ $arbiter.replicas }}
  {{- include "berth.strategy" $postgres | nindent 2 }}
  selector:
    matchLabels:
      {{- include "berth.arbiterSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.arbiterSelector" . | fromYaml) .Values.pod.labels | toYaml | nindent 8 }}
      annotations:
        # It is read once, so a change must restart the replicas.
        checksum/credentials: {{ sha256sum $database.url | quote }}
        {{- with .Values.pod.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "berth.podSpec" . | nindent 6 }}
      automountServiceAccountToken: false
      {{- if $postgres }}
      {{- include "berth.spread" (include "berth.arbiterSelector" .) | nindent 6 }}
      {{- end }}
      containers:
        # Named as the orchestrator's is, since `pod.annotations` may refer to that.
        - name: berth
          {{- include "berth.container" . | nindent 10 }}
          command: [tini, --, berth-arbiter]
          env:
            {{- include "berth.variables" $settings | trim | nindent 12 }}
            {{- with $extras.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7422}
            - {name: metrics, containerPort: 7424}
          {{- include "berth.probes" $postgres | nindent 10 }}
          resources: {{ toJson $arbiter.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $postgres }}
            - {name: database, mountPath: /etc/berth/database, readOnly: true}
            {{- end }}
            - {name: data, mountPath: /var/lib/berth}
            - {name: tmp, mountPath: /tmp}
            {{- with $extras.mounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $postgres }}
        - name: database
          secret:
            secretName: {{ $database.existingSecret | default (printf "%s-database" (ternary $arbiter.name $name $own)) | quote }}
            defaultMode: 288
            items: [{key: {{ $database.existingSecretKey | quote }}, path: url}]
        {{- end }}
        - name: data
          {{- if and (not $postgres) (or $volume.existingClaim $class) }}
          persistentVolumeClaim: {claimName: {{ $volume.existingClaim | default $arbiter.name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with $extras.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "-arbiter") | nindent 2 }}
    app.kubernetes.io/component: arbiter
spec:
  selector:
    {{- include "berth.arbiterSelector" . | nindent 4 }}
  ports:
    - {name: api, port: 7422, targetPort: api, appProtocol: http}
    - {name: metrics, port: 7424, targetPort: metrics}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" (list . "-arbiter") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.arbiterSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 7422}]
      from:
        - podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
        {{- include "berth.peersButMachines" (list . .Values.network.apiFrom) | nindent 8 }}
    - ports: [{protocol: TCP, port: 7424}]
      from:
        {{- include "berth.peersButMachines" (list . .Values.network.metricsFrom) | nindent 8 }}
  egress:
    # Wherever the cluster's DNS is. OpenShift's listens on 5353.
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
        - {protocol: UDP, port: 5353}
        - {protocol: TCP, port: 5353}
    - ports: [{protocol: TCP, port: 7420}]
      to:
        - podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
    {{- if $arbiter.database.egress }}
    {{- toYaml $arbiter.database.egress | nindent 4 }}
    {{- else if $own }}
    - ports: [{protocol: TCP, port: 5432}]
    {{- else if $postgres }}
    # Nothing says where the orchestrator's database is, and a wrong guess would stop an upgrade.
    - ports: [{protocol: TCP}]
    {{- end }}
{{- if gt (int $arbiter.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" (list . "-arbiter") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "berth.arbiterSelector" . | nindent 6 }}
{{- end }}
{{- if $class }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "berth.metadata" (list . "-arbiter" "keep") | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ quote $class }}
  resources:
    requests: {storage: {{ quote $volume.size }}}
{{- end }}
{{- with $arbiter.database.url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list $ "-arbiter-database") | nindent 2 }}
data:
  {{ quote $arbiter.database.existingSecretKey }}: {{ b64enc . | quote }}
{{- end }}
{{- end }}
