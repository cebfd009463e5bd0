# The share of five-minute slices in which a metric met a threshold.
apiVersion: datadoghq.com/v1alpha1
kind: DatadogSLO
metadata:
  name: checkout-latency
spec:
  name: Checkout latency
  type: time_slice
  timeSlice:
    query: p95:checkout.duration{env:prod}
    comparator: "<="
    threshold: 300m # 0.3
  timeframe: 90d
  targetThreshold: "99.5"
  tags:
    - service:checkout
