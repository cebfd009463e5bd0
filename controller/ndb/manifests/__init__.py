"""The Kubernetes objects and files of a cluster, built from its plan."""
