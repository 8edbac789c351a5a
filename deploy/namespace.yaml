apiVersion: v1
kind: Namespace
metadata:
  name: heapwarden
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
---
# A node that runs out of memory should not evict the one pod that can say why.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: heapwarden
value: 1000000
preemptionPolicy: Never
