{{/* Refuses values that do not go together. The schema checks each by itself. */}}
{{- define "berth.check" -}}
{{- $forge := .Values.forge -}}
{{- $replicas := include "berth.replicas" . | int -}}

{{- if not (and .Values.image.repository .Values.machines.image.repository) -}}
{{- fail "This chart is not a released one, so it names no images. Set image.repository and machines.image.repository to where you pushed them." -}}
{{- end -}}
{{- if eq (include "berth.machinesNamespace" .) .Release.Namespace -}}
{{- fail "Machines need a namespace of their own. Set machines.namespace to another than the release's." -}}
{{- end -}}

{{- if and .Values.database.url .Values.database.existingSecret -}}
{{- fail "database.url and database.existingSecret are both set. Keep one." -}}
{{- else if include "berth.postgres" . -}}
  {{- if lt $replicas 2 -}}
  {{- fail "On PostgreSQL the chart runs two replicas or more. Raise replicas, or leave it out." -}}
  {{- else if eq $forge.kind "local" -}}
  {{- fail "Replicas keep no files, so the local forge would lose its repositories. Set forge.kind to github or gitea." -}}
  {{- end -}}
{{- else if gt $replicas 1 -}}
{{- fail "SQLite serves one replica. For more, name a PostgreSQL in database.existingSecret or database.url." -}}
{{- end -}}

{{- if and $forge.existingSecret (or $forge.token $forge.appKey $forge.clientSecret) -}}
{{- fail "forge.existingSecret stands in for forge.token, forge.appKey and forge.clientSecret. Remove those." -}}
{{- else if eq $forge.kind "local" -}}
  {{- range $name, $value := omit $forge "kind" "clientId" "clientSecret" (ternary "" "existingSecret" (empty $forge.clientId)) -}}
  {{- if $value -}}
  {{- fail (printf "forge.%s would have no effect. Remove it, or set forge.kind to github or gitea." $name) -}}
  {{- end -}}
  {{- end -}}
{{- else if and (eq $forge.kind "gitea") (or $forge.appId (not $forge.url)) -}}
{{- fail "Gitea needs forge.url, and takes no forge.appId." -}}
{{- else if and $forge.appId (not $forge.organisation) -}}
{{- fail "A GitHub App needs forge.organisation. For a personal account, use a token." -}}
{{- else if and (not $forge.existingSecret) (or (ne (empty $forge.appId) (empty $forge.appKey)) (eq (empty $forge.appId) (empty $forge.token))) -}}
{{- fail "The forge needs one credential. Set forge.existingSecret, or forge.token, or forge.appId with forge.appKey." -}}
{{- end -}}

{{- if and $forge.clientId (not (or .Values.ingress.host .Values.settings.public_url)) -}}
{{- fail "The web flow of forge.clientId returns to the API, so set ingress.host or settings.public_url." -}}
{{- else if and (not $forge.existingSecret) (ne (empty $forge.clientId) (empty $forge.clientSecret)) -}}
{{- fail "forge.clientId and forge.clientSecret go together. Set both or neither." -}}
{{- end -}}

{{- if and (not .Values.ingress.host) (compact (values .Values.ingress)) -}}
{{- fail "There is no Ingress without ingress.host. Set it, or remove the other ingress values." -}}
{{- end -}}

{{- $arbiter := include "berth.arbiter" . | fromJson -}}
{{- if not $arbiter.enabled -}}
{{- else if and $arbiter.database.url $arbiter.database.existingSecret -}}
{{- fail "arbiter.database.url and arbiter.database.existingSecret are both set. Keep one." -}}
{{- else if and (eq $arbiter.store "sqlite") (gt (int $arbiter.replicas) 1) -}}
{{- fail "SQLite serves one replica of the arbiter. For more, name a PostgreSQL in arbiter.database.existingSecret or arbiter.database.url." -}}
{{- else if and $arbiter.host (not .Values.ingress.host) -}}
{{- fail "arbiter.host is a second name on the API's Ingress. Set ingress.host too, or route to the arbiter yourself and set arbiter.publicUrl." -}}
{{- else if and $arbiter.host (eq $arbiter.host .Values.ingress.host) -}}
{{- fail "The arbiter's routes overlap the API's. Give arbiter.host another name than ingress.host." -}}
{{- else if and $arbiter.tlsSecret (not $arbiter.host) -}}
{{- fail "arbiter.tlsSecret would have no effect. Remove it, or set arbiter.host." -}}
{{- end -}}

{{- if and .Values.monitoring.alerts (not .Values.monitoring.serviceMonitor) -}}
{{- fail "The alerts read what the ServiceMonitor scrapes. Set monitoring.serviceMonitor too, or load files/alerts.yaml yourself." -}}
{{- end -}}
{{- end -}}
