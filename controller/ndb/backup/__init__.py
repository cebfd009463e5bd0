"""Backups of an NdbCluster. The operator starts Jobs and reads their results; only their pods touch the data.

stored/     the stored format, and the bucket or claim that holds it
jobs/       how the operator builds a Job, and learns its progress and its result
taking/     the NdbBackup controller
schedule/   the NdbBackupSchedule controller, with retention
rehearsal/  that controller's restores into a throwaway cluster
restore/    the stages and the Job that fill a new cluster from a backup
logs/       the archived log, for recovery to a point in time
helper/     `ndb-backup-helper`, the program in those Jobs
"""
