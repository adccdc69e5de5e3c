apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: freshgate
  labels:
    app.kubernetes.io/name: freshgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: freshgate
