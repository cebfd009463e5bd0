# Volumes of a size that you choose. They outlive the cluster, unless volumeRetention is set to Delete.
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
      resources: {requests: {storage: 10Gi}}
  mysqlNode:
    nodeCount: 2
