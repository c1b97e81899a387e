apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: threshold
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: threshold
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: threshold
        - podSelector:
            matchLabels:
              threshold-client: "true"
      ports:
        - port: 6066
  egress:
    # A look-up goes on to the worker that owns the parent.
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: threshold
      ports:
        - port: 6066
    - ports:
        - port: 53
          protocol: UDP
        - port: 53
          protocol: TCP
    # Kafka's usual ports. Narrow this to your brokers, and add the OAuth token endpoint if there is one.
    - ports:
        - port: 9092
          endPort: 9098
