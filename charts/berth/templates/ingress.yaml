{{- $ingress := .Values.ingress }}
{{- if $ingress.host }}
{{- $name := include "berth.name" . }}
{{- $arbiter := include "berth.arbiter" . | fromJson }}
{{- $all := list (list "/" "Prefix") }}
{{- $hosts := list (dict "host" $ingress.host "tls" $ingress.tlsSecret "service" $name "paths" $all) }}
{{- with $ingress.previewDomain }}
{{- $hosts = append $hosts (dict "host" (printf "*.%s" .) "tls" $ingress.previewTlsSecret "service" $name "paths" $all) }}
{{- end }}
{{- if and $arbiter.enabled $arbiter.host }}
{{- /* Its API and the canvas, and not /internal. Some controllers take a dot only in the last type of path. */}}
{{- $paths := list (list "/v1" "Prefix") (list "/" "Exact") (list "/assets" "Prefix") }}
{{- range list "/config.json" "/icon.svg" }}{{ $paths = append $paths (list . "ImplementationSpecific") }}{{ end }}
{{- $hosts = append $hosts (dict "host" $arbiter.host "tls" $arbiter.tlsSecret "service" $arbiter.name "paths" $paths) }}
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
    {{- range $host := $hosts }}
    - host: {{ quote .host }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ first . }}
            pathType: {{ last . }}
            backend:
              service: {name: {{ $host.service }}, port: {name: api}}
          {{- end }}
    {{- end }}
{{- end }}
