# The rest of its container and its volumes come from components/sidecar, as they do in a CSI driver's DaemonSet.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-ration-blkio
  namespace: kube-ration
  labels:
    app.kubernetes.io/name: kube-ration
    app.kubernetes.io/component: blkio
    kube-ration.io/sidecar: blkio
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: blkio }
  updateStrategy:
    rollingUpdate: { maxUnavailable: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: blkio }
    spec:
      serviceAccountName: kube-ration-blkio
      priorityClassName: system-node-critical
      nodeSelector: { kubernetes.io/os: linux }
      # Wherever a pod can run, it can have a limited volume.
      tolerations:
        - operator: Exists
      containers:
        - name: ration-blkio
          env:
            # policies/metrics.yaml decides who may connect.
            - { name: RATION_METRICS_ACCESS, value: pod-network }
