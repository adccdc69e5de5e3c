apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshgate
  labels:
    app.kubernetes.io/name: freshgate
spec:
  # All serve clients. One also runs the sync engine, and another takes over when it goes.
  replicas: 2
  # Nodes of different releases must not run together.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: freshgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: freshgate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9543"
    spec:
      automountServiceAccountToken: false
      # These would be variables named FRESHGATE_…, like the settings.
      enableServiceLinks: false
      # Above the preStop pause plus proxy.drain_seconds.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: freshgate
      containers:
        - name: freshgate
          image: freshgate
          args: [serve, --config, /etc/freshgate/freshgate.toml]
          env:
            - name: FRESHGATE_SOURCE
              valueFrom:
                secretKeyRef: {name: freshgate, key: source}
            - name: FRESHGATE_TARGET
              valueFrom:
                secretKeyRef: {name: freshgate, key: target}
          ports:
            - {name: postgres, containerPort: 6543}
            - {name: http, containerPort: 9543}
          # /healthz answers from the first moment, however long the start takes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets the Service drop the pod before it refuses new clients.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 256Mi, ephemeral-storage: 10Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/freshgate, readOnly: true}
            - {name: spool, mountPath: /var/lib/freshgate}
      volumes:
        - name: config
          configMap: {name: freshgate}
        # Safe to lose: all that lasts is in the target.
        - name: spool
          emptyDir: {sizeLimit: 10Gi}
