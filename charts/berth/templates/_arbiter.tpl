{{/* What follows from the arbiter's values. */}}

{{/*
`arbiter` over its defaults, as JSON, with what the templates work out from it.
`helm upgrade --reuse-values` keeps the older chart's defaults, which may lack these, so they are repeated here.
*/}}
{{- define "berth.arbiter" -}}
{{- $given := .Values.arbiter | default dict | deepCopy -}}
{{- $volume := dict "size" "1Gi" "storageClass" "" "existingClaim" "" -}}
{{- $database := dict "url" "" "existingSecret" "" "existingSecretKey" "url" "egress" list "volume" $volume -}}
{{- $arbiter := mergeOverwrite (dict "enabled" true "host" "" "tlsSecret" "" "publicUrl" "" "database" $database) $given -}}
{{- if not (hasKey $given "resources") -}}
  {{- $_ := set $arbiter "resources" (dict "requests" (dict "cpu" "50m" "memory" "64Mi") "limits" (dict "memory" "512Mi")) -}}
{{- end -}}
{{- $store := ternary "sqlite" "shared" (empty (include "berth.postgres" .)) -}}
{{- if or $arbiter.database.url $arbiter.database.existingSecret }}{{ $store = "own" }}{{ end -}}
{{- $name := printf "%s-arbiter" (include "berth.name" .) -}}
{{- $_ := set $arbiter "store" $store -}}
{{- $_ := set $arbiter "name" $name -}}
{{- $_ := set $arbiter "url" (printf "http://%s.%s.svc:7422" $name .Release.Namespace) -}}
{{- $_ := set $arbiter "replicas" ($arbiter.replicas | default (min 2 (include "berth.replicas" .))) -}}
{{- /* Where browsers reach it. With no Ingress at all, that is a port-forward. */ -}}
{{- $public := ternary "http://127.0.0.1:7422" "" (empty .Values.ingress.host) -}}
{{- with $arbiter.host }}{{ $public = printf "https://%s" . }}{{ end -}}
{{- $_ := set $arbiter "public" ($arbiter.publicUrl | default $public) -}}
{{- toJson $arbiter -}}
{{- end -}}

{{- define "berth.arbiterSelector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: arbiter
{{- end -}}

{{/*
The class of the claim that the chart makes for SQLite, or nothing if it makes none. A claim that is never
bound would hold up the whole installation, so it takes a class that is named, in use, or seen to provision.
*/}}
{{- define "berth.arbiterStorageClass" -}}
{{- $arbiter := include "berth.arbiter" . | fromJson -}}
{{- $class := "" -}}
{{- if and (eq $arbiter.store "sqlite") (not $arbiter.database.volume.existingClaim) -}}
  {{- $kept := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $arbiter.name -}}
  {{- $class = $arbiter.database.volume.storageClass | default (dig "spec" "storageClassName" "" $kept) -}}
  {{- /* Classes are cluster-wide, and whoever cannot create a namespace may not be allowed to list them. */ -}}
  {{- if and (not $class) (not .Values.database.volume.existingClaim) .Values.machines.createNamespace -}}
    {{- $wanted := .Values.database.volume.storageClass -}}
    {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
      {{- $isDefault := eq (dig "annotations" "storageclass.kubernetes.io/is-default-class" "" .metadata) "true" -}}
      {{- if and (ternary $isDefault (eq .metadata.name $wanted) (empty $wanted)) (ne .provisioner "kubernetes.io/no-provisioner") -}}
        {{- $class = .metadata.name -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $class -}}
{{- end -}}

{{/*
{env, volumes, mounts} for the arbiter's container, as JSON. On the orchestrator's database it also gets what
that URL may rely on, such as a CA's certificate, and no volume that holds one of Berth's own secrets.
*/}}
{{- define "berth.arbiterExtras" -}}
{{- $arbiter := include "berth.arbiter" . | fromJson -}}
{{- $env := $arbiter.extraEnv | default list -}}
{{- $volumes := $arbiter.extraVolumes | default list -}}
{{- $mounts := $arbiter.extraVolumeMounts | default list -}}
{{- if and (eq $arbiter.store "shared") (not (or $env $volumes $mounts)) -}}
  {{- $settings := "" -}}
  {{- range .Values.extraEnv -}}
    {{- if regexMatch "^(PG|SSL_CERT_)" (toString .name) }}{{ $env = append $env . }}{{ end -}}
    {{- if regexMatch "^BERTH_(CONFIG|.*_FILE)$" (toString .name) }}{{ $settings = cat $settings .value }}{{ end -}}
  {{- end -}}
  {{- $forge := .Values.forge.existingSecret | default (printf "%s-forge" (include "berth.name" .)) -}}
  {{- $secrets := list (include "berth.keysSecret" .) (include "berth.gatewaySecret" .) $forge -}}
  {{- range $volume := .Values.extraVolumes -}}
    {{- $named := list ($volume.secret).secretName -}}
    {{- $private := $volume.persistentVolumeClaim -}}
    {{- range ($volume.projected).sources -}}
      {{- $named = append $named (.secret).name -}}
      {{- $private = or $private .serviceAccountToken -}}
    {{- end -}}
    {{- range $named }}{{ $private = or $private (has . $secrets) }}{{ end -}}
    {{- $own := list -}}
    {{- range $.Values.extraVolumeMounts -}}
      {{- if eq .name $volume.name -}}
        {{- $own = append $own . -}}
        {{- $private = or $private (contains (cat "" .mountPath) $settings) -}}
      {{- end -}}
    {{- end -}}
    {{- if and $own (not $private) -}}
      {{- $volumes = append $volumes $volume -}}
      {{- $mounts = concat $mounts $own -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- dict "env" $env "volumes" $volumes "mounts" $mounts | toJson -}}
{{- end -}}

{{/* A NetworkPolicy's peers less the machines' namespace, from (list $ PEERS). No peers means every other namespace. */}}
{{- define "berth.peersButMachines" -}}
{{- $not := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list (include "berth.machinesNamespace" (first .))) -}}
{{- $peers := last . | default (list (dict "namespaceSelector" dict)) | deepCopy -}}
{{- range $peers -}}
  {{- if hasKey . "namespaceSelector" -}}
    {{- $_ := set .namespaceSelector "matchExpressions" (append (.namespaceSelector.matchExpressions | default list) $not) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $peers -}}
{{- end -}}
