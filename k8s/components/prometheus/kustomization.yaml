# For the Prometheus Operator. A plain Prometheus loads alerts.yaml as it is.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - pod-monitor.yaml
  - network-policy.yaml
  - rules.yaml
