# Set `image` to where you pushed deploy/Containerfile's result, and create the token first:
#   kubectl create secret generic heapwarden --from-literal=token="$(openssl rand -hex 32)"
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
      containers:
        - name: heapwarden
          image: heapwarden
          args: [watch, --json=-, --spool=/spool, --listen=0.0.0.0:9464, --token-file=/secret/token]
          ports: [{name: metrics, containerPort: 9464}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          volumeMounts:
            - {name: spool, mountPath: /spool}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: spool, hostPath: {path: /var/lib/heapwarden, type: DirectoryOrCreate}}
        - {name: secret, secret: {secretName: heapwarden}}
