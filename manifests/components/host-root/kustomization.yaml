# Shows the sidecar all of the node, so that it finds kubelet's root wherever each node has it.
# The node's / must be a shared mount, as systemd makes it. List it after the component sidecar.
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
                  - name: ration-host
                    mountPath: /host
                    readOnly: true
                    mountPropagation: HostToContainer
            volumes:
              - name: ration-host
                hostPath: { path: /, type: Directory }
