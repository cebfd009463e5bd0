"""Webhook rules of PodTransitionRules: which servers may be called, the calls, and what their replies mean."""
