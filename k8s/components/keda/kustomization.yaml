apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scaled-object.yaml

# Each apply would otherwise undo the autoscaler's choice.
patches:
  - target:
      kind: StatefulSet
      name: threshold
    patch: |-
      - op: remove
        path: /spec/replicas
