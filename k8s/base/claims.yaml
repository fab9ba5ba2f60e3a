# Tiles, checkpoints, DVC's cache and each run's snapshot.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: histotailor-data}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: histotailor-slides}
spec:
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Gi}}
