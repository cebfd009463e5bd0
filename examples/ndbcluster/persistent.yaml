# Data on volumes of the default storage class. They outlive the cluster, with the passwords that open them,
# unless volumeRetention is set to Delete.
apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: persistent
spec:
  dataNode:
    nodeCount: 2
    config:
      DataMemory: 512M
      MaxNoOfTables: 1024
    pvcSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 10Gi
  mysqlNode:
    nodeCount: 2
    pvcSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 2Gi
