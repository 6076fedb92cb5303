# Marks carina's node DaemonSet for the sidecar component, and gives its service account the sidecar's rights.
# Its pods are on the host's network, where no NetworkPolicy applies, so only the node itself can read the metrics.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
components:
  - ../without-carina-limits
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: csi-carina-node
        namespace: kube-system
        labels: { kube-ration.io/sidecar: blkio }
      spec:
        template:
          metadata:
            # kustomize puts a patch's container first, which is where `kubectl logs` would look.
            annotations: { kubectl.kubernetes.io/default-container: csi-carina-node }
          spec:
            containers:
              - name: ration-blkio
                env:
                  - { name: RATION_DRIVER, value: carina.storage.io }
