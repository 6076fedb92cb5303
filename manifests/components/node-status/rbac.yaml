# policy.yaml narrows this to the GPU labels and the condition GpusHealthy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-ration-node-status
rules:
  - { apiGroups: [''], resources: [nodes, nodes/status], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-ration-node-status
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-ration-node-status }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-monitor }
