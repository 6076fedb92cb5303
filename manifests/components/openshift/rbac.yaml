apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-ration-gpu-scc
  namespace: kube-ration
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [kube-ration-gpu]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-ration-gpu-scc
  namespace: kube-ration
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-ration-gpu-scc }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-gpu }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-ration-blkio-scc
  namespace: kube-ration
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [kube-ration-blkio]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-ration-blkio-scc
  namespace: kube-ration
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-ration-blkio-scc }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-blkio }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-ration-monitor-scc
  namespace: kube-ration
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [kube-ration-monitor]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-ration-monitor-scc
  namespace: kube-ration
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-ration-monitor-scc }
subjects:
  - { kind: ServiceAccount, namespace: kube-ration, name: kube-ration-monitor }
  # The calibrate Job.
  - { kind: ServiceAccount, namespace: kube-ration, name: default }
