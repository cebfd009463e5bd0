# Two management nodes, two data nodes and one SQL server. Without a pvcSpec the data lives only as long as
# one data pod does, so this is for trying things out.
apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: minimal
spec:
  dataNode:
    nodeCount: 2
