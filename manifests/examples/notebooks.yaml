# Notebooks idle most of the time, so each requests a tenth of a GPU and 8 GiB, and bursts to all of it.
# `kubectl logs notebook-0` shows the token, and `kubectl port-forward notebook-0 8888` reaches it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebook
spec:
  replicas: 3
  podManagementPolicy: Parallel
  serviceName: notebook
  selector:
    matchLabels: { app: notebook }
  template:
    metadata:
      labels: { app: notebook }
      annotations:
        kube-ration.io/gpu-core-limit: '100'
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
      containers:
        - name: notebook
          image: quay.io/jupyter/pytorch-notebook:cuda12-latest
          ports:
            - { name: http, containerPort: 8888 }
          resources:
            limits:
              kube-ration.io/gpu-core: 10
              kube-ration.io/gpu-memory: 32 # units of 256 MiB
