apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: threshold
spec:
  serviceName: threshold-workers
  replicas: 2
  # One rebalance for all, and no pod waits for another's restore.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: threshold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: threshold
    spec:
      automountServiceAccountToken: false
      # The Services would otherwise add THRESHOLD_* variables of their own.
      enableServiceLinks: false
      # Covers THRESHOLD_HANDOVER_SECONDS, 45 by default, and the stop that follows.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: threshold
      containers:
        - name: worker
          image: threshold-processor
          args: [worker]
          envFrom:
            - configMapRef:
                name: threshold
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # An address, because a pod's DNS name stays stale for a while after a restart.
            - name: THRESHOLD_HTTP_ADVERTISED_URL
              value: http://$(POD_IP):6066
            - name: THRESHOLD_HTTP_TOKEN_FILE
              value: /secrets/http-token
          ports:
            - name: http
              containerPort: 6066
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Passes through a broker outage and a long restore.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: secrets
              mountPath: /secrets
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: threshold
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            # For the partitions that a pod owns, and as many again that it stands by for.
            storage: 20Gi
