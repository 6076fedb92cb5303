# policy.yaml narrows this to the labels of the agent's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-ration-node-labels
rules:
  - { apiGroups: [''], resources: [nodes], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-ration-node-labels
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-ration-node-labels }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-gpu }
