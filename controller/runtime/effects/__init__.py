"""The machinery behind a SyncContext: what a sync reads, and the one way by which it acts."""
