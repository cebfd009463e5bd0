# A new template reaches one pod, then a quarter of them, then all. It is taken back if it stalls or burns the SLO.
# Without the DatadogSLO, each step waits for `kubestage rollout promote collaset/checkout`.
apiVersion: apps.kusionstack.io/v1alpha1
kind: CollaSet
metadata:
  name: checkout
spec:
  replicas: 8
  selector:
    matchLabels: {app: checkout}
  updateStrategy:
    minReadySeconds: 10
    progressDeadlineSeconds: 600
    rollbackOnFailure: true
    canary:
      steps:
        - {replicas: 1, pause: 5m}
        - {replicas: 25%, pause: manual}
      slo: {name: checkout, maxBurnRate: 2}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          readinessProbe:
            httpGet: {path: /, port: 80}
