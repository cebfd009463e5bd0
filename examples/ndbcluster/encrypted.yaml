# The data nodes' files are encrypted with this password. A new value rekeys them, one node of a group at a time.
apiVersion: v1
kind: Secret
metadata:
  name: encrypted-files
stringData:
  password: change me
---
apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: encrypted
spec:
  tdeSecretName: encrypted-files
  dataNode:
    nodeCount: 2
