"""The programs of the NDB test image that Oracle's image has and no package offers.

They run in pods, on the standard library and the sandbox's reader of config.ini. They take only the arguments
that the real programs would, and find each other by the names in the connect string and in config.ini. Clients
get the real management protocol; among themselves they speak lines of JSON. They store no rows.
"""
