apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: threshold
spec:
  scaleTargetRef:
    kind: StatefulSet
    name: threshold
  # Never 0: deadlines fall due on an idle topic too.
  minReplicaCount: 2
  # KEDA also stops at the input's partition count.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # Each change moves shards, and their new owners must restore them.
          stabilizationWindowSeconds: 900
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: THRESHOLD_BROKERS
        consumerGroupFromEnv: THRESHOLD_APP_ID
        topicFromEnv: THRESHOLD_INPUT_TOPIC
        lagThreshold: "500000"
        offsetResetPolicy: earliest
