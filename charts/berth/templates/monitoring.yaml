{{- $job := printf "%s-metrics" (include "berth.name" .) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "-metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A replica that has lost the database is the one to hear from.
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 7424, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" (list . "" "monitoring") | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, path: /metrics, interval: 30s}
{{- if (include "berth.arbiter" . | fromJson).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" (list . "-arbiter" "monitoring") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.arbiterSelector" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: 30s}
{{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" (list . "" "monitoring") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="berth"` (printf "job=%q,namespace=%q" $job .Release.Namespace) | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list . "-dashboard" "monitoring") | nindent 2 }}
    grafana_dashboard: "1"
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
