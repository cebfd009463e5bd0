# Lets one pod of web.yaml be drained at a time, whether for an update, a scale-in or a to-delete label.
apiVersion: apps.kusionstack.io/v1alpha1
kind: PodTransitionRule
metadata:
  name: web
spec:
  selector:
    matchLabels:
      app: web
  rules:
    - name: one-at-a-time
      availablePolicy:
        maxUnavailableValue: 1
