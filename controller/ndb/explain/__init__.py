"""What `kubestage plan`, `kubestage status` and the journal show of an NdbCluster."""
