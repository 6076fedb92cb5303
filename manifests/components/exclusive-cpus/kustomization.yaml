# Gives GPU containers CPUs of their own: docs/cpus.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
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
                  - { name: RATION_CPU_POLICY, value: exclusive }
                volumeMounts:
                  # For cpu_manager_state, which kubelet replaces by a rename. Another root is reached through /proc.
                  - name: ration-kubelet
                    mountPath: /var/lib/kubelet
                    readOnly: true
                    mountPropagation: HostToContainer
            volumes:
              - name: ration-kubelet
                hostPath: { path: /var/lib/kubelet, type: Directory }
