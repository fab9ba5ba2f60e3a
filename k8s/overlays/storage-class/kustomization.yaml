# Both volumes from a storage class that many nodes can mount. Name it below, and copy the slides in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - target: {kind: PersistentVolumeClaim}
    patch: |
      - {op: add, path: /spec/storageClassName, value: shared}
      - {op: replace, path: /spec/accessModes, value: [ReadWriteMany]}
  - target: {kind: PersistentVolumeClaim, name: histotailor-slides}
    patch: |
      - {op: replace, path: /spec/resources/requests/storage, value: 2Ti}
