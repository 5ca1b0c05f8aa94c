# What an installation on PostgreSQL stands on. The test replaces IMAGE.
# A Pod that requested no CPU would get next to none on a busy node.
apiVersion: v1
kind: Pod
metadata: {name: postgres, labels: {app: postgres}}
spec:
  # The test stops and starts the server in this container, and the Pod's init reaps it.
  shareProcessNamespace: true
  containers:
    - name: postgres
      image: IMAGE
      resources: {requests: {cpu: 150m}}
      command: [sh, -c, "pg_ctl start --timeout 120 --log log && touch started && exec sleep infinity"]
      startupProbe: {exec: {command: [test, -e, started]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 120}
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: v1
kind: Pod
metadata: {name: gitea, labels: {app: gitea}}
spec:
  containers:
    - name: gitea
      image: IMAGE
      resources: {requests: {cpu: 50m}}
      command: [gitea, web]
      startupProbe: {tcpSocket: {port: 3000}, periodSeconds: 1, failureThreshold: 120}
---
apiVersion: v1
kind: Service
metadata: {name: gitea}
spec:
  type: NodePort
  selector: {app: gitea}
  ports: [{port: 3000}]
---
# In place of an Ingress controller, so that the test calls through the chart's Service and policy.
# Without `nonblock`, a socat that connects just as a Service gains its first Pod can stall for good in a
# read of that side, and never pass on the next request.
apiVersion: v1
kind: Pod
metadata: {name: front, labels: {app: front}}
spec:
  containers:
    - name: socat
      image: IMAGE
      resources: {requests: {cpu: 50m}}
      command: [socat, "TCP-LISTEN:7420,fork,reuseaddr,nodelay,backlog=128", "TCP:berth:7420,nodelay,nonblock"]
    - name: chosen
      image: IMAGE
      resources: {requests: {cpu: 20m}}
      command: [socat, "TCP-LISTEN:7430,fork,reuseaddr,nodelay,backlog=128", "TCP:chosen:7420,nodelay,nonblock"]
    - name: arbiter
      image: IMAGE
      resources: {requests: {cpu: 20m}}
      command: [socat, "TCP-LISTEN:7422,fork,reuseaddr,nodelay,backlog=128", "TCP:berth-arbiter:7422,nodelay,nonblock"]
---
apiVersion: v1
kind: Service
metadata: {name: front}
spec:
  type: NodePort
  selector: {app: front}
  ports: [{name: any, port: 7420}, {name: chosen, port: 7430}, {name: arbiter, port: 7422}]
---
# The one replica that the test has labelled.
apiVersion: v1
kind: Service
metadata: {name: chosen}
spec:
  selector: {chosen: "yes"}
  ports: [{port: 7420}]
