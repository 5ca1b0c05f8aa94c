{{- $network := .Values.network }}
{{- $machines := include "berth.machinesNamespace" . }}
{{- $closed := concat (.Files.Get "files/closed-ranges.yaml" | fromYaml).ranges $network.closedRanges | uniq }}
# Nothing connects to a machine. A machine reaches DNS, the gateway and the public internet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" (list . "-machines" "machines" "keep") | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
        {{- range $network.dnsRanges }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: 7421}
    - to:
        {{- range $all := list "0.0.0.0/0" "::/0" }}
        - ipBlock:
            cidr: {{ quote $all }}
            except:
              {{- range $closed }}
              {{- if eq (contains ":" .) (contains ":" $all) }}
              - {{ quote . }}
              {{- end }}
              {{- end }}
        {{- end }}
    {{- with $network.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
---
{{- $others := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list $machines) }}
{{- $others = list (dict "namespaceSelector" (dict "matchExpressions" (list $others))) }}
# Egress is left open: the chart cannot know where the API server, database, forge and webhooks are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 7420}]
      from:
        # `helm test`
        - podSelector:
            matchLabels:
              app.kubernetes.io/instance: {{ quote .Release.Name }}
              app.kubernetes.io/component: test
        {{- if (include "berth.arbiter" . | fromJson).enabled }}
        # For the public key.
        - podSelector:
            matchLabels:
              {{- include "berth.arbiterSelector" . | nindent 14 }}
        {{- end }}
        {{- $network.apiFrom | default $others | toYaml | nindent 8 }}
    - ports: [{protocol: TCP, port: 7421}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $machines }}}
    - ports: [{protocol: TCP, port: 7423}]
      from:
        - podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
    - ports: [{protocol: TCP, port: 7424}]
      from:
        {{- $network.metricsFrom | default $others | toYaml | nindent 8 }}
