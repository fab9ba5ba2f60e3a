apiVersion: v1
kind: PersistentVolume
metadata: {name: histotailor-data}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 500Gi}
  # One pod must see at once what another has just written.
  mountOptions: [actimeo=1, lookupcache=positive]
  nfs: {server: nfs.example.org, path: /export/histotailor} # writable by user 10001
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: histotailor-slides}
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Gi}
  nfs: {server: nfs.example.org, path: /export/slides, readOnly: true}
