# Shows the sidecar MicroK8s's runtime. List it after the component sidecar.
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
                  - name: ration-microk8s
                    mountPath: /var/snap/microk8s/common/run
                    readOnly: true
                    mountPropagation: HostToContainer
            volumes:
              - name: ration-microk8s
                hostPath: { path: /var/snap/microk8s/common/run, type: DirectoryOrCreate }
