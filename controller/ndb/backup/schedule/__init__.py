"""The NdbBackupSchedule controller. Start with `definition.py`, which lists the stages."""
