# The page and look-ups, on any ready worker.
apiVersion: v1
kind: Service
metadata:
  name: threshold
spec:
  selector:
    app.kubernetes.io/name: threshold
  ports:
    - name: http
      port: 6066
      targetPort: http
---
# A name for each pod, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: threshold-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: threshold
  ports:
    - name: http
      port: 6066
      targetPort: http
