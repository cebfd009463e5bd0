apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: db
spec:
  redundancyLevel: 2
  dataNode:
    nodeCount: 4
    config:
      DataMemory: 100M
