# A schema, server options and a root password of your own. Connect to the Service application-mysqld-ready.
apiVersion: v1
kind: Secret
metadata:
  name: application-root
stringData:
  password: change me
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: application-schema
data:
  01-database: CREATE DATABASE shop;
  02-tables: CREATE TABLE shop.items (id INT PRIMARY KEY, name VARCHAR(80));
---
apiVersion: mysql.oracle.com/v1
kind: NdbCluster
metadata:
  name: application
spec:
  dataNode:
    nodeCount: 2
  mysqlNode:
    nodeCount: 2
    rootPasswordSecretName: application-root
    myCnf: |
      max-connections = 300
    initScripts:
      application-schema: []
