# For the annotations from which gpu-manager's scheduler extender counts each GPU's use.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-ration-gpu-manager
rules:
  - { apiGroups: [''], resources: [pods], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-ration-gpu-manager
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-ration-gpu-manager }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-gpu }
