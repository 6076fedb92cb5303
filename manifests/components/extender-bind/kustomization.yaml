# With the extender component: the monitor binds GPU pods too, and so reserves their room.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: kube-ration-monitor, namespace: kube-ration }
      spec:
        template:
          spec:
            containers:
              - name: ration-monitor
                env:
                  - { name: RATION_EXTENDER_BIND, value: 'true' }
  # Whoever reaches the extender can now bind a pending GPU pod. This admits only the pods of kube-scheduler.
  # One on the host's network has its node's address instead: add that as an ipBlock (docs/install.md).
  - patch: |
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: { name: kube-ration-extender, namespace: kube-ration }
      spec:
        ingress:
          - ports: [{ port: extender }]
            from:
              - namespaceSelector:
                  matchLabels: { kubernetes.io/metadata.name: kube-system }
                podSelector:
                  matchLabels: { component: kube-scheduler }
