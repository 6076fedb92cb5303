# Adds `ration blkio` to each DaemonSet with the label below. List it after the component that sets the label.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: DaemonSet, labelSelector: kube-ration.io/sidecar=blkio }
    path: container.yaml
  # kustomize has put it first, where `kubectl logs` and `exec` expect the driver's container.
  - target: { kind: DaemonSet, labelSelector: kube-ration.io/sidecar=blkio }
    patch: |
      - { op: move, from: /spec/template/spec/containers/0, path: /spec/template/spec/containers/- }
