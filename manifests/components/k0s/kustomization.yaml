# Shows the sidecar k0s's kubelet root. List it after the component sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: DaemonSet, labelSelector: kube-ration.io/sidecar=blkio }
    patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: { name: any }
      spec:
        template:
          spec:
            containers:
              - name: ration-blkio
                volumeMounts:
                  - name: ration-k0s-pods
                    mountPath: /var/lib/k0s/kubelet/pods
                    readOnly: true
                    mountPropagation: HostToContainer
                  - name: ration-k0s-plugins
                    mountPath: /var/lib/k0s/kubelet/plugins
                    readOnly: true
                    mountPropagation: HostToContainer
            volumes:
              - name: ration-k0s-pods
                hostPath: { path: /var/lib/k0s/kubelet/pods, type: DirectoryOrCreate }
              - name: ration-k0s-plugins
                hostPath: { path: /var/lib/k0s/kubelet/plugins, type: DirectoryOrCreate }
