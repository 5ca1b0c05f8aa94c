# A volume for the release `berth`, on a one-node cluster that has no provisioner. NAMESPACE and IMAGE
# are replaced. The node's /run is in memory, so nothing of it outlasts the cluster.
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: NAMESPACE, name: berth}
  local: {path: /run/volumes/NAMESPACE}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]
---
# Has the kubelet make the directory.
apiVersion: v1
kind: Pod
metadata: {name: volume, namespace: NAMESPACE}
spec:
  restartPolicy: Never
  containers:
    - {name: nothing, image: IMAGE, args: [--version], volumeMounts: [{name: volume, mountPath: /volume}]}
  volumes:
    - {name: volume, hostPath: {path: /run/volumes/NAMESPACE, type: DirectoryOrCreate}}
