{{- $ingress := .Values.ingress }}
{{- if $ingress.host }}
{{- $name := include "berth.name" . }}
{{- $arbiter := include "berth.arbiter" . | fromJson }}
{{- $hosts := list (dict "host" $ingress.host "tls" $ingress.tlsSecret "service" $name "path" "/") }}
{{- with $ingress.previewDomain }}
{{- $hosts = append $hosts (dict "host" (printf "*.%s" .) "tls" $ingress.previewTlsSecret "service" $name "path" "/") }}
{{- end }}
{{- if and $arbiter.enabled $arbiter.host }}
{{- /* Its /internal is for the orchestrator alone. */}}
{{- $hosts = append $hosts (dict "host" $arbiter.host "tls" $arbiter.tlsSecret "service" $arbiter.name "path" "/v1") }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Without a Secret, the controller's default certificate serves.
  tls:
    {{- range $hosts }}
    - hosts: [{{ quote .host }}]
      {{- with .tls }}
      secretName: {{ quote . }}
      {{- end }}
    {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote .host }}
      http:
        paths:
          - path: {{ .path }}
            pathType: Prefix
            backend:
              service: {name: {{ .service }}, port: {name: api}}
    {{- end }}
{{- end }}
