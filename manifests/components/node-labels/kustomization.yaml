# With the gpu-manager component: labels each node with its GPU model, as gpu-manager's --node-labels does.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - policy.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: { name: kube-ration-gpu, namespace: kube-ration }
      spec:
        template:
          spec:
            containers:
              - name: ration-gpu
                env:
                  - { name: RATION_NODE_LABELS, value: gaia.tencent.com/gpu-model= }
