"""A simulated Datadog."""
