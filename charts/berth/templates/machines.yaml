{{/* Deleting the namespace would destroy every machine, so it outlives the release, with all that confines them. */}}
{{- if .Values.machines.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "berth.machinesNamespace" . | quote }}
  annotations:
    helm.sh/resource-policy: keep
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "berth.metadata" (list . "" "machines" "keep") | nindent 2 }}
spec:
  hard:
    {{- range $resource, $amount := .Values.machines.quota }}
    {{ quote $resource }}: {{ toJson $amount | trimAll "\"" | quote }}
    {{- end }}
