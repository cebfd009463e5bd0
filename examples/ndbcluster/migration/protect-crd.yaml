# Refuses deletion of the NdbCluster CRD, which would delete every cluster. Needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-ndbcluster-crd
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [customresourcedefinitions]
  validations:
    - expression: oldObject.metadata.name != 'ndbclusters.mysql.oracle.com'
      message: deleting this CRD would delete every NdbCluster
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-ndbcluster-crd
spec:
  policyName: keep-ndbcluster-crd
  validationActions: [Deny]
