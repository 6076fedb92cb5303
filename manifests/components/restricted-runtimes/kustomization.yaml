# Allows NVIDIA's runtime handlers, which give any pod every GPU, only in namespaces labelled kube-ration.io/nvidia-runtime=allowed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
