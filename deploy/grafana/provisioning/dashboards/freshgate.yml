apiVersion: 1
providers:
  - name: Freshgate
    type: file
    options:
      path: /etc/grafana/dashboards
