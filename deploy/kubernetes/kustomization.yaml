# Build deploy/Dockerfile, push it, and name it under images. Then, with the two URLs in files:
#
#   kubectl create secret generic freshgate --from-file=source --from-file=target
#   kubectl apply -k deploy/kubernetes
#   kubectl port-forward service/freshgate 9543    # the dashboard
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
configMapGenerator:
  - name: freshgate
    files: [freshgate.toml]
images:
  - name: freshgate
    newName: freshgate
    newTag: 0.1.0
