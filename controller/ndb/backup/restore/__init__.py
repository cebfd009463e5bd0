"""Creating a cluster from a backup.

One Job fills the data nodes before any SQL server exists, so no client can see a part of the data. An attempt that
fails is dropped, and the next begins again.

stages.py, decide.py, job.py   in the operator
fetch.py, replay.py            the helper's commands, which run beside `manifests/scripts/restore.bash`
contract.py                    what all of these agree on
"""
