{{- include "berth.check" . -}}
{{- $name := include "berth.name" . -}}
{{- $postgres := include "berth.postgres" . -}}
{{- $database := .Values.database -}}
{{- $forge := .Values.forge -}}
{{- $hasForgeSecret := or (ne $forge.kind "local") $forge.clientId -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ include "berth.replicas" . }}
  {{- if $postgres }}
  # Time for the network plugin to admit machines to a new replica before an old one leaves.
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  # One server holds the volume at a time.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.selector" . | fromYaml) .Values.pod.labels | toYaml | nindent 8 }}
      annotations:
        # These are read once, so a change must restart the replicas.
        checksum/credentials: {{ list $database.url $forge.appKey $forge.clientSecret | toJson | sha256sum | quote }}
        {{- with .Values.pod.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "berth.podSpec" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 45
      {{- if $postgres }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: berth
          {{- include "berth.container" . | nindent 10 }}
          args: [serve]
          env:
            {{- include "berth.env" . | trim | nindent 12 }}
          ports:
            - {name: api, containerPort: 7420}
            - {name: gateway, containerPort: 7421}
            {{- if $postgres }}
            - {name: peer, containerPort: 7423}
            {{- end }}
            - {name: metrics, containerPort: 7424}
          # /healthz does not ask the database, so an outage restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 3
            timeoutSeconds: 6
            failureThreshold: 3
          {{- if $postgres }}
          lifecycle:
            # Requests keep coming until every proxy has heard that the Pod is leaving.
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/berth}
            - {name: tmp, mountPath: /tmp}
            - {name: keys, mountPath: /etc/berth/keys, readOnly: true}
            - {name: gateway, mountPath: /etc/berth/gateway, readOnly: true}
            {{- if $postgres }}
            - {name: database, mountPath: /etc/berth/database, readOnly: true}
            {{- end }}
            {{- if $hasForgeSecret }}
            - {name: forge, mountPath: /etc/berth/forge, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: keys
          secret: {secretName: {{ include "berth.keysSecret" . | quote }}, defaultMode: 288}
        - name: gateway
          secret: {secretName: {{ include "berth.gatewaySecret" . | quote }}, defaultMode: 288}
        {{- if $postgres }}
        - name: data
          emptyDir: {}
        - name: database
          secret:
            secretName: {{ $database.existingSecret | default (printf "%s-database" $name) | quote }}
            defaultMode: 288
            items: [{key: {{ $database.existingSecretKey | quote }}, path: url}]
        {{- else }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $database.volume.existingClaim | default $name | quote }}}
        {{- end }}
        {{- if $hasForgeSecret }}
        - name: forge
          secret: {secretName: {{ $forge.existingSecret | default (printf "%s-forge" $name) | quote }}, defaultMode: 288}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if $postgres }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
{{- else if not $database.volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "berth.metadata" (list . "" "keep") | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $database.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $database.volume.size }}}
{{- end }}
