"""The journal: what fed each sync, what it was told and what it decided, kept so that it can be run again."""
