# Two management nodes, two data nodes and one SQL server, on volumes of the default storage class.
apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: minimal
spec:
  dataNode:
    nodeCount: 2
