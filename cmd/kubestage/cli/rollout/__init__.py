"""`kubestage rollout`: what `kubectl rollout` does for built-in kinds, for CollaSets."""
