apiVersion: v1
kind: Service
metadata:
  name: freshgate
  labels:
    app.kubernetes.io/name: freshgate
spec:
  selector:
    app.kubernetes.io/name: freshgate
  # A cancel request and a dashboard login work only on the node that the client first reached.
  sessionAffinity: ClientIP
  ports:
    - {name: postgres, port: 6543, targetPort: postgres}
    - {name: http, port: 9543, targetPort: http}
