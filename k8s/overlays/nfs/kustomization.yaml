# Both volumes on a lab's NFS server. Edit volumes.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, volumes.yaml]
patches:
  - target: {kind: PersistentVolumeClaim, name: histotailor-data}
    patch: |
      - {op: add, path: /spec/storageClassName, value: ""}
      - {op: add, path: /spec/volumeName, value: histotailor-data}
  - target: {kind: PersistentVolumeClaim, name: histotailor-slides}
    patch: |
      - {op: add, path: /spec/storageClassName, value: ""}
      - {op: add, path: /spec/volumeName, value: histotailor-slides}
