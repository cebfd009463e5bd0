"""The NdbBackup controller. Start with `definition.py`."""
