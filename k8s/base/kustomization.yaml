# Needs a Secret named threshold with the key http-token. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
  - network-policy.yaml

images:
  - name: threshold-processor
    newTag: 0.1.0

configMapGenerator:
  - name: threshold
    literals:
      # A full name, because KEDA resolves it from another namespace.
      - THRESHOLD_BROKERS=kafka.kafka.svc.cluster.local:9092
      - THRESHOLD_APP_ID=threshold-processor
      - THRESHOLD_INPUT_TOPIC=child-results
      - THRESHOLD_PARTITIONS=8
      - THRESHOLD_MEMORY_MIB=512
