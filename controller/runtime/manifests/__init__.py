"""CRDs and RBAC rules, generated from a controller's definition."""
