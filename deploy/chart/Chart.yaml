apiVersion: v2
name: kubestage
description: Controllers for NdbCluster, CollaSet and DatadogSLO resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
