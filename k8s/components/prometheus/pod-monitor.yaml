apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: threshold
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: threshold
  podMetricsEndpoints:
    - port: http
      path: /metrics
