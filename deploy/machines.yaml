# What a cluster needs before Berth runs machines on it without the chart. See docs/kubernetes.md.
# The cluster suite applies this very file, with other names for the two namespaces.

# The orchestrator's identity, kept apart from the machines.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth-system
---
# For machines only: whoever may create Pods here can read every Secret here.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-machines
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: berth-machines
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
  name: berth
  namespace: berth-machines
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
---
# Nothing connects to a machine. A machine reaches DNS, the gateway and the public internet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: machines
  namespace: berth-machines
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    # An orchestrator in the cluster. One outside it needs a policy of its own.
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: berth-system
          podSelector:
            matchLabels:
              app.kubernetes.io/name: berth
      ports:
        - {protocol: TCP, port: gateway}
    # Add the ranges of your Pods, Services, nodes and API server if they are public.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              - 10.0.0.0/8
              - 100.64.0.0/10 # carrier-grade NAT, which several providers use for Pods
              - 168.63.129.16/32 # Azure's host services
              - 169.254.0.0/16 # link-local, with the clouds' metadata services
              - 172.16.0.0/12
              - 192.0.0.0/24
              - 192.168.0.0/16
              - 198.18.0.0/15
              - 224.0.0.0/3 # multicast and reserved
