"""`ndb-backup-helper`, which runs in Jobs. The operator imports nothing from here."""
