{{/* Names, labels and what follows from the values. */}}

{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "berth.machinesNamespace" -}}
{{- .Values.machines.namespace | default (printf "%s-machines" .Release.Namespace) -}}
{{- end -}}

{{- define "berth.gatewayHost" -}}
{{- include "berth.name" . }}-gateway.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "berth.keysSecret" -}}
{{- .Values.keys.existingSecret | default (printf "%s-keys" (include "berth.name" .)) -}}
{{- end -}}

{{- define "berth.gatewaySecret" -}}
{{- .Values.gateway.existingSecret | default (printf "%s-gateway" (include "berth.name" .)) -}}
{{- end -}}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: orchestrator
{{- end -}}

{{/*
The metadata of an object, from (list $ SUFFIX FLAG...).
"machines" puts it in their namespace, "monitoring" adds those labels, and "keep" has it outlive the release.
*/}}
{{- define "berth.metadata" -}}
{{- $ := first . -}}
{{- $flags := slice . 2 -}}
name: {{ include "berth.name" $ }}{{ index . 1 }}
namespace: {{ ternary (include "berth.machinesNamespace" $) $.Release.Namespace (has "machines" $flags) | quote }}
{{- if has "keep" $flags }}
annotations:
  helm.sh/resource-policy: keep
{{- end }}
labels:
  {{- include "berth.labels" $ | nindent 2 }}
  {{- if and (has "monitoring" $flags) $.Values.monitoring.labels }}
  {{- toYaml $.Values.monitoring.labels | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "berth.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* Empty on SQLite. */}}
{{- define "berth.postgres" -}}
{{- if or .Values.database.url .Values.database.existingSecret }}true{{ end -}}
{{- end -}}

{{- define "berth.replicas" -}}
{{- .Values.replicas | default (ternary 1 2 (empty (include "berth.postgres" .))) | int -}}
{{- end -}}

{{/* What the orchestrator's Pods, the arbiter's and the test's have in common. */}}
{{- define "berth.podSpec" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $field, $value := omit .Values.pod "annotations" "labels" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "berth.container" -}}
image: {{ include "berth.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* How a Deployment replaces its Pods, from whether they are on PostgreSQL. */}}
{{- define "berth.strategy" -}}
{{- if . -}}
# Time for the network plugin to admit callers to a new replica before an old one leaves.
minReadySeconds: 5
strategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
{{- else -}}
# One server holds the volume at a time.
strategy: {type: Recreate}
{{- end -}}
{{- end -}}

{{/* From the replicas' selector. */}}
{{- define "berth.spread" -}}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- $ | nindent 8 }}
  {{- end }}
{{- end -}}

{{/* For a container with a port named `api`, from whether it is on PostgreSQL. */}}
{{- define "berth.probes" -}}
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
{{- if . }}
lifecycle:
  # Requests keep coming until every proxy has heard that the Pod is leaving.
  preStop:
    sleep: {seconds: 5}
{{- end }}
{{- end -}}
