# Metrics name every namespace's pods and volumes, so only namespaces that an administrator labels may connect:
#   kubectl label namespace monitoring kube-ration.io/metrics=allowed
# Probes need no rule: a NetworkPolicy always admits the pod's own node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kube-ration-metrics
  namespace: kube-ration
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: kube-ration }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: ration-metrics }]
      from:
        - namespaceSelector:
            matchLabels: { kube-ration.io/metrics: allowed }
