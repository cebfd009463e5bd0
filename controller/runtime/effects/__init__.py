"""The machinery behind a SyncContext: its view of the caches, and the gateway for all its effects."""
