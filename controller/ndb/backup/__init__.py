"""Backups of an NdbCluster. The operator starts Jobs and reads their results; only their pods touch the data.

stored/   the stored format, and the bucket or claim that holds it
jobs/     how the operator builds a Job, and learns its progress and its result
taking/   the NdbBackup controller
helper/   `ndb-backup-helper`, the program in those Jobs
"""
