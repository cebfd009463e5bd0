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
  # Every server with a new data directory runs these, so they must be safe to repeat.
  01-database: CREATE DATABASE IF NOT EXISTS shop;
  02-tables: CREATE TABLE IF NOT EXISTS shop.items (id INT PRIMARY KEY, name VARCHAR(80)) ENGINE=NDB;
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
      default-storage-engine = NDBCLUSTER
    initScripts:
      application-schema: []
