"""A simulated NDB cluster, against which the NdbCluster controller is tested.

It sees only what real servers would see (pods, what they mount, their sockets) and shares no logic with the
controller. From the inside out:

- `model`: config.ini and the nodes' state. It has no threads, and the clock is passed in.
- `management`: the management protocol, as bytes in and bytes out.
- `site`: one NdbCluster's model and fault settings.
- `servers`: listening sockets, and one real MySQL that serves all SQL pods of a cluster.
- `pods`: the programs in the containers, and the workload that plugs them into the sandbox's kubelet.

`model` and `management` need only the standard library, so this module imports nothing.
"""
