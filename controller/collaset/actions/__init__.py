"""The writes that stages and pod controllers share, and the manifests that they send."""
