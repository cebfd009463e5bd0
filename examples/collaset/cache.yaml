# Pods cache-0 and cache-1, each with a volume that outlives scaling in and deleting the set.
apiVersion: apps.kusionstack.io/v1alpha1
kind: CollaSet
metadata:
  name: cache
spec:
  replicas: 2
  selector:
    matchLabels:
      app: cache
  namingStrategy:
    podNamingSuffixPolicy: PersistentSequence
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
  template:
    metadata:
      labels:
        app: cache
    spec:
      containers:
        - name: valkey
          image: valkey/valkey:8.0
          readinessProbe:
            tcpSocket:
              port: 6379
          volumeMounts:
            - name: data
              mountPath: /data
