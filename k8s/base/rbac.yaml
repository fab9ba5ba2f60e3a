# The driver is the only pod with a token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: histotailor-driver}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: histotailor-driver}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: histotailor-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: histotailor-driver}
subjects:
  - {kind: ServiceAccount, name: histotailor-driver}
---
# For the people who submit runs. It is bound to nobody here.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: histotailor-user}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
