apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # Grafana sizes rate windows from this, so it must equal Prometheus's scrape interval.
      timeInterval: 15s
