{{- $ingress := .Values.ingress }}
{{- if $ingress.host }}
{{- $hosts := list (list $ingress.host $ingress.tlsSecret) }}
{{- with $ingress.previewDomain }}
{{- $hosts = append $hosts (list (printf "*.%s" .) $ingress.previewTlsSecret) }}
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
    - hosts: [{{ first . | quote }}]
      {{- with last . }}
      secretName: {{ quote . }}
      {{- end }}
    {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ first . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "berth.name" $ }}, port: {name: api}}
    {{- end }}
{{- end }}
