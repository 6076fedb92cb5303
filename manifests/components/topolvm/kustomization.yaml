# Marks TopoLVM's node DaemonSet for the sidecar component, and gives its service account the sidecar's rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - network-policy.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: topolvm-node
        namespace: topolvm-system
        labels: { kube-ration.io/sidecar: blkio }
      spec:
        template:
          metadata:
            labels: { kube-ration.io/sidecar: blkio }
            # kustomize puts a patch's container first, which is where `kubectl logs` would look.
            annotations: { kubectl.kubernetes.io/default-container: topolvm-node }
          spec:
            containers:
              - name: ration-blkio
                env:
                  - { name: RATION_DRIVER, value: topolvm.io }
                  # network-policy.yaml decides who may connect.
                  - { name: RATION_METRICS_ACCESS, value: pod-network }
