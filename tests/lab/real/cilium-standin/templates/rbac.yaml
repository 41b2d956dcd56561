apiVersion: v1
kind: ServiceAccount
metadata:
  name: cilium
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cilium
rules:
  - { apiGroups: [""], resources: [pods, nodes, services], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch, update] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cilium
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cilium }
subjects:
  - { kind: ServiceAccount, name: cilium, namespace: {{ .Release.Namespace }} }
