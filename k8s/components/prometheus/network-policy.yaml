apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: threshold-metrics
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: threshold
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 6066
