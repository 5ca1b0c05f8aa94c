# Volumes for the release `berth`, on a one-node cluster that has no provisioner. NAMESPACE and IMAGE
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
# For `arbiter.database.volume.storageClass=by-hand`.
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE-arbiter}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: by-hand
  claimRef: {namespace: NAMESPACE, name: berth-arbiter}
  local: {path: /run/volumes/NAMESPACE-arbiter}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]
---
# Has the kubelet make the directories.
apiVersion: v1
kind: Pod
metadata: {name: volume, namespace: NAMESPACE}
spec:
  restartPolicy: Never
  containers:
    - name: nothing
      image: IMAGE
      args: [--version]
      volumeMounts: [{name: volume, mountPath: /volume}, {name: arbiter, mountPath: /arbiter}]
  volumes:
    - {name: volume, hostPath: {path: /run/volumes/NAMESPACE, type: DirectoryOrCreate}}
    - {name: arbiter, hostPath: {path: /run/volumes/NAMESPACE-arbiter, type: DirectoryOrCreate}}
