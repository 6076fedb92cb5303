# For the Prometheus Operator, and for a Grafana that loads dashboards from labelled ConfigMaps.
# The metrics ports are closed until Prometheus's namespace has this label:
#   kubectl label namespace monitoring kube-ration.io/metrics=allowed
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: kube-ration-dashboard
    namespace: kube-ration
    files: [kube-ration.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: { grafana_dashboard: '1' }
