"""A local cluster with no root, no Docker and no account: `controller.sandbox.cluster.Sandbox`.

Real: etcd, the API server, the controller-manager, the scheduler and MySQL (`servers`, `control_plane`).
Simulated: nodes and volumes (`node`), the NDB daemons (`ndb`) and Datadog (`datadog`).

This module imports nothing, so that each simulator can be used without the others' dependencies.
"""
