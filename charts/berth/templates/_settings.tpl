{{/* The orchestrator's variables. */}}
{{- define "berth.env" -}}
{{- $forge := .Values.forge -}}
{{- $machines := .Values.machines -}}
{{- $any := ternary "[::]" "0.0.0.0" .Values.ipv6 -}}
{{- $settings := dict
  "data_dir" "/var/lib/berth/data"
  "listen" (printf "%s:7420" $any)
  "gateway_listen" (printf "%s:7421" $any)
  "metrics_listen" (printf "%s:7424" $any)
  "gateway_url" (printf "wss://%s:7421" (include "berth.gatewayHost" .))
  "gateway_tls_cert" "/etc/berth/gateway/tls.crt"
  "gateway_tls_key_file" "/etc/berth/gateway/tls.key"
  "gateway_tls_ca" "/etc/berth/gateway/ca.crt"
  "operator_key_file" "/etc/berth/keys/operator-key"
  "encryption_key_file" "/etc/berth/keys/encryption-key"
  "runtime" "kubernetes"
  "namespace" (include "berth.machinesNamespace" .)
  "image" (printf "%s:%s" $machines.image.repository ($machines.image.tag | default .Chart.AppVersion))
  "daemon_image" (include "berth.image" .)
  "machine_cpu" $machines.cpu
  "machine_memory" $machines.memory
  "machine_disk" $machines.disk
  "pool_size" $machines.poolSize
  "forge" $forge.kind
  "forge_url" $forge.url
  "forge_org" $forge.organisation
  "forge_app_id" $forge.appId
  "forge_client_id" $forge.clientId
-}}
{{- if include "berth.postgres" . -}}
  {{- $_ := set $settings "database_url_file" "/etc/berth/database/url" -}}
  {{- $_ := set $settings "peer_listen" (printf "%s:7423" $any) -}}
{{- end -}}
{{- if $forge.appId -}}
  {{- $_ := set $settings "forge_app_key_file" "/etc/berth/forge/app-key" -}}
{{- else if ne $forge.kind "local" -}}
  {{- $_ := set $settings "forge_token_file" "/etc/berth/forge/token" -}}
{{- end -}}
{{- if $forge.clientId -}}
  {{- $_ := set $settings "forge_client_secret_file" "/etc/berth/forge/client-secret" -}}
  {{- $_ := set $settings "public_url" (printf "https://%s" .Values.ingress.host) -}}
{{- end -}}
{{- with .Values.ingress.previewDomain -}}
  {{- $_ := set $settings "preview_url" (printf "https://*.%s" .) -}}
{{- end -}}
{{- if or $machines.catalogue.images $machines.catalogue.sizes -}}
  {{- $_ := set $settings "catalogue" $machines.catalogue -}}
{{- end -}}
{{- $options := dict -}}
{{- range $field, $value := $machines.pod -}}
  {{- if $value }}{{ $_ := set $options $field $value }}{{ end -}}
{{- end -}}
{{- if $options }}{{ $_ := set $settings "pod_options" $options }}{{ end -}}
{{- $arbiter := include "berth.arbiter" . | fromJson -}}
{{- if $arbiter.enabled -}}
  {{- $_ := set $settings "arbiter_url" $arbiter.url -}}
  {{- $_ := set $settings "arbiter_public_url" $arbiter.public -}}
{{- else -}}
  {{- $_ := set $settings "arbiter" false -}}
{{- end -}}
{{- range $key, $value := .Values.settings }}{{ $_ := set $settings $key $value }}{{ end -}}
{{- include "berth.variables" $settings }}
- name: BERTH_OTHER_ENCRYPTION_KEY
  valueFrom:
    secretKeyRef: {name: {{ include "berth.keysSecret" . | quote }}, key: other-encryption-key, optional: true}
{{- if include "berth.postgres" . }}
- name: BERTH_PEER_ADDRESS
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* A container's variables, from settings by their keys. An empty one is left out. */}}
{{- define "berth.variables" -}}
{{- range $key, $value := . }}
{{- $value = ternary (join "," $value) $value (kindIs "slice" $value) }}
{{- /* Helm prints a large number as 1e+06 and JSON does not. Kubernetes expands $(NAME) unless the $ is doubled. */}}
{{- with ternary $value (toJson $value) (kindIs "string" $value) }}
- name: BERTH_{{ upper $key }}
  value: {{ replace "$" "$$" . | quote }}
{{- end }}
{{- end }}
{{- end -}}
