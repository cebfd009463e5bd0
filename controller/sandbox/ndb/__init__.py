"""A simulated NDB cluster, against which the NdbCluster controller is proven.

It sees only what real servers would see (pods, what they mount, their sockets) and shares no logic with the
controller. From the inside out:

- `parameters`, `config`, `packing`: config.ini as a management server reads and serves it.
- `state`, `files`, `cluster`, `requests`, `status`: the nodes. No threads; the clock is passed in.
- `framing`, `protocol`: the management protocol, bytes in and bytes out.
- `launch`, `site`, `programs`, `containers`: what a pod runs, and how its containers fare. Still no threads.
- `workload`, `deletion`, `backend`, `listeners`: the plug-in for the sandbox's kubelet, and its sockets.
- `mysql`, `sql`, `relay`, `engine`: one real MySQL that plays all SQL pods of a cluster.

The first three groups need only the standard library, so this module imports nothing.
"""
