apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: restored
spec:
  dataNode:
    nodeCount: 2
  restore:
    backupName: before-the-accident
