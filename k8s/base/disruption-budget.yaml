apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: threshold
spec:
  maxUnavailable: 1
  # A broker outage makes every worker unready, and must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: threshold
