apiVersion: 1
providers:
  - name: workerwatch
    folder: workerwatch
    type: file
    allowUiUpdates: false
    options:
      path: /etc/dashboards
