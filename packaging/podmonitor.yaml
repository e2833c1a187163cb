# Has the Prometheus Operator scrape the DaemonSet. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tracer
  namespace: tracer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracer
  podMetricsEndpoints:
    - port: metrics
      authorization:
        credentials:
          name: tracer-metrics
          key: token
      # Where a series names a pod, that is the one that was measured.
      honorLabels: true
      relabelings:
        # The operator would put tracer's own pod on all the other series.
        - action: labeldrop
          regex: namespace|pod|container
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # alerts.yml expects this name.
        - action: replace
          replacement: tracer
          targetLabel: job
