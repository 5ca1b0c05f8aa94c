{{- if not .Values.keys.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "berth.keysSecret" .)).data }}
{{- if and .Release.IsUpgrade (not $kept) }}
{{- fail (printf "The Secret %s was not found, and a new encryption key could not read the database. Restore it, or set keys.existingSecret. A dry run needs --dry-run=server." (include "berth.keysSecret" .)) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "-keys" "keep") | nindent 2 }}
data:
  {{- range list "operator-key" "encryption-key" }}
  {{ . }}: {{ get ($kept | default dict) . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}

{{- if not .Values.gateway.existingSecret }}
---
# Machines trust the CA that they were started with, so this lasts as they do. The CA's key is not kept.
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "-gateway" "keep") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "berth.gatewaySecret" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $ca := genCA "Berth gateway CA" 3650 }}
  {{- $certificate := genSignedCert "Berth gateway" nil (list (include "berth.gatewayHost" .)) 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}

{{- with .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list $ "-database") | nindent 2 }}
data:
  {{ quote $.Values.database.existingSecretKey }}: {{ b64enc . | quote }}
{{- end }}

{{- $forge := .Values.forge }}
{{- if or $forge.token $forge.appKey $forge.clientSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "-forge") | nindent 2 }}
data:
  {{- range $key, $value := dict "token" $forge.token "app-key" $forge.appKey "client-secret" $forge.clientSecret }}
  {{- if $value }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
  {{- end }}
{{- end }}
