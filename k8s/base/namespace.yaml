apiVersion: v1
kind: Namespace
metadata:
  name: histotailor
  labels:
    pod-security.kubernetes.io/enforce: restricted
