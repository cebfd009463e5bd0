"""The stored plan: the spec that is being rolled out, and the progress of that rollout."""
