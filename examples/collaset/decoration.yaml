# Adds a sidecar to the pods of web.yaml. Adding it makes the pods again; a later change of its image goes in place.
apiVersion: apps.kusionstack.io/v1alpha1
kind: PodDecoration
metadata:
  name: log-shipper
spec:
  selector:
    matchLabels:
      app: web
  template:
    containers:
      - name: log-shipper
        image: fluent/fluent-bit:3.2
