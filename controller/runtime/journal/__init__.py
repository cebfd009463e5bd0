"""The journal records each sync's inputs, replies and decisions, so that the sync can be replayed."""
