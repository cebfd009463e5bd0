apiVersion: kubestage.io/v1alpha1
kind: NdbBackup
metadata:
  name: before-the-accident
spec:
  clusterName: db
  storage:
    claim:
      name: backups
