# kubectl apply -k deploy, once `newName` and `newTag` say where you have pushed the image of Containerfile.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: heapwarden
resources: [namespace.yaml, daemonset.yaml, monitoring.yaml]
images:
  - {name: heapwarden, newName: heapwarden, newTag: local}
configMapGenerator:
  - name: heapwarden
    files: [heapwarden.conf=node.conf]
