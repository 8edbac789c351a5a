apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: heapwarden
spec:
  selector:
    matchLabels: {app: heapwarden}
  template:
    metadata:
      labels: {app: heapwarden}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: heapwarden
      nodeSelector: {kubernetes.io/os: linux}
      # GPU nodes are tainted.
      tolerations: [{operator: Exists}]
      containers:
        - name: heapwarden
          image: heapwarden:local
          args: [watch, --config=/config/heapwarden.conf]
          ports: [{name: metrics, containerPort: 9464}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          # No limit on the CPU: a traced thread may be waiting for its tracer.
          resources:
            requests: {cpu: 20m, memory: 160Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 30
            periodSeconds: 30
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: spool, mountPath: /spool}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: config, configMap: {name: heapwarden}}
        - {name: spool, hostPath: {path: /var/lib/heapwarden, type: DirectoryOrCreate}}
        - {name: secret, secret: {secretName: heapwarden, optional: true}}
