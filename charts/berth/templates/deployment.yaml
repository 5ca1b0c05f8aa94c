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
  {{- include "berth.strategy" $postgres | nindent 2 }}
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
      {{- include "berth.spread" (include "berth.selector" .) | nindent 6 }}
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
          {{- include "berth.probes" $postgres | nindent 10 }}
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
