"""Rollouts that judge themselves: canary steps, the deadline, the SLO's verdict and the rollback."""
