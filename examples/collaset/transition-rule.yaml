# Lets one pod of web.yaml be drained at a time, also when the set scales in or is deleted.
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
