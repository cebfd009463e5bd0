# Drains and recreates two pods of cache.yaml, one at a time. They keep their IDs and claims.
apiVersion: apps.kusionstack.io/v1alpha1
kind: OperationJob
metadata:
  name: restart-cache
spec:
  action: Restart
  targets:
  - name: cache-0
  - name: cache-1
