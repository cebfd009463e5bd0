# Good events over all events.
apiVersion: datadoghq.com/v1alpha1
kind: DatadogSLO
metadata:
  name: checkout-availability
spec:
  name: Checkout availability
  description: Share of checkout requests that do not fail.
  type: metric
  query:
    numerator: sum:checkout.requests{status:ok}.as_count()
    denominator: sum:checkout.requests{*}.as_count()
  timeframe: 30d
  targetThreshold: "99.9" # a fraction needs its quotes
  warningThreshold: "99.95"
  tags:
    - service:checkout
    - env:prod
