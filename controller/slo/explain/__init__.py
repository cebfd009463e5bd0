"""What `kubestage plan` and `kubestage status` show of a DatadogSLO."""
