"""Rehearsals: a schedule's newest backup is restored into a throwaway cluster, checked, and removed."""
