"""The NdbCluster resource: its fields, names and annotations, and the operator's settings."""
