apiVersion: apps.kusionstack.io/v1alpha1
kind: CollaSet
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  # Shorter than the default 5 s each, since no proxy or real container has to keep up.
  updateStrategy: {operationDelaySeconds: 1, minReadySeconds: 1}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: web, image: "nginx:1.27"}
