apiVersion: datadoghq.com/v1alpha1
kind: DatadogSLO
metadata:
  name: checkout
spec:
  name: Checkout availability
  type: metric
  query:
    numerator: sum:checkout.requests{status:ok}.as_count()
    denominator: sum:checkout.requests{*}.as_count()
  timeframe: 30d
  targetThreshold: "99.9"
