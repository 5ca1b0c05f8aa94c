apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
---
# The orchestrator has no right in its own namespace, and none across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list . "" "machines") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete, get, list]
  # The last two are for `berth doctor` alone. A Role reaches no namespace but its own.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list . "" "machines") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "berth.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ quote .Release.Namespace }}
