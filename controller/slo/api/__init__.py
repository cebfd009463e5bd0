"""The DatadogSLO resource, and the operator's settings."""
