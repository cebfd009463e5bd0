apiVersion: apps.kusionstack.io/v1alpha1
kind: CollaSet
metadata:
  name: checkout
spec:
  replicas: 4
  selector:
    matchLabels: {app: checkout}
  updateStrategy:
    operationDelaySeconds: 1
    minReadySeconds: 1
    rollbackOnFailure: true
    canary:
      steps:
        - {replicas: 1, pause: 3s}  # minutes, with the real Datadog
        - {replicas: 50%, pause: manual}
      slo: {name: checkout, maxBurnRate: 2}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - {name: app, image: "checkout:1.0"}
