apiVersion: 1
providers:
  - name: dishstream
    type: file
    options:
      path: /etc/grafana/dashboards
