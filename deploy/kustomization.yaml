# kubectl apply -k deploy, once `newName` is where you have pushed the image of Containerfile.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: heapwarden
resources: [namespace.yaml, daemonset.yaml, monitoring.yaml]
images:
  - {name: heapwarden, newName: heapwarden, newTag: 0.1.0}
configMapGenerator:
  - name: heapwarden
    files: [heapwarden.conf=node.conf]
