apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: histotailor
resources: [namespace.yaml, rbac.yaml, claims.yaml]
