"""The process around the controllers: worker threads, startup, leader election, probes and metrics."""
