"""OperationJob: replaces or restarts named pods through their sets' labels, and reports on each."""
