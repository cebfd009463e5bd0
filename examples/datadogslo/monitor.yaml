# The share of time in which a monitor was not alerting.
apiVersion: datadoghq.com/v1alpha1
kind: DatadogSLO
metadata:
  name: search-uptime
spec:
  name: Search uptime
  type: monitor
  monitorIDs: [1234567] # the id of one of your monitors
  groups: ["region:eu"]
  timeframe: 7d
  targetThreshold: 99
  tags:
    - service:search
