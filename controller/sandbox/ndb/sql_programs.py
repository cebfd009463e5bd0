"""The programs in a SQL pod's containers."""

import posixpath
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace

from controller.sandbox.ndb.launch import (
    Command,
    host_of,
    is_on_a_claim,
    servers_in,
    text,
)
from controller.sandbox.ndb.run import DATA_DIRECTORY, DONE, Run, Steps, Wait
from controller.sandbox.ndb.site import Account, FirstStart, SqlStartError
from controller.sandbox.ndb.state import Exit
from controller.sandbox.workload import Container

_INIT_SCRIPTS = "/docker-entrypoint-initdb.d"
_LOCAL_OPERATOR = "ndb-operator-local"
_INIT_COMPLETE = f"{DATA_DIRECTORY}/mysql-init-complete"


def sql_init_script(run: Run, command: Command) -> Steps:
    container, env = run.container, run.container.env
    yield from _await(run.backend.validate(_my_cnf(container, command.wrapped)))
    if container.files.read(_INIT_COMPLETE) is not None:
        return DONE
    while run.site.cluster.database is None:
        yield Wait.CLUSTER
    if missing := {"MYSQL_ROOT_PASSWORD", "NDB_OPERATOR_HOST", "NDB_OPERATOR_PASSWORD"} - env.keys():
        return Exit(1, f"{min(missing)}: unbound variable")
    if not env["MYSQL_ROOT_PASSWORD"]:
        return Exit(1, "The root password is empty.")
    operator = Account("ndb-operator-user", env["NDB_OPERATOR_HOST"], env["NDB_OPERATOR_PASSWORD"])
    is_in_script = _LOCAL_OPERATOR in (text(container, command.words[0]) or "")
    local_operator = replace(operator, user=_LOCAL_OPERATOR) if is_in_script else None
    paths = [path for path in container.files.under(_INIT_SCRIPTS) if path.endswith(".sql")]
    scripts = {posixpath.basename(path): text(container, path) or "" for path in paths}
    yield from _await(
        run.backend.initialise(
            run.site,
            FirstStart(container.pod_name, env["MYSQL_ROOT_PASSWORD"], operator, local_operator, scripts),
        )
    )
    run.site.scripts_run += [(container.pod_name, name) for name in scripts]
    container.files.write(_INIT_COMPLETE, b"")
    return DONE


def sql_server(run: Run, command: Command) -> Steps:
    site, container = run.site, run.container
    my_cnf = _my_cnf(container, command)
    yield from _await(run.backend.validate(my_cnf))
    node_ids = command.numbers("--ndb-cluster-connection-pool-nodeids")
    if len(node_ids) != (command.numbers("--ndb-cluster-connection-pool") or (1,))[0]:
        return Exit(1, "The size of the cluster connection pool must equal the number of node ids")
    servers = servers_in(command.option("--ndb-connectstring"))
    run.process = node = site.cluster.start_sql_node(host_of(container), node_ids, servers)
    while not node.exit and not site.cluster.connected(node):
        yield Wait.CLUSTER
    with ExitStack() as sockets:
        database = site.cluster.database
        if not node.exit:
            site.sql_durable = is_on_a_claim(container, DATA_DIRECTORY)
            yield from _await(run.backend.start_sql(site, my_cnf))
            sockets.callback(run.backend.serve_sql(site, node))
            site.my_cnf[container.pod_name] = my_cnf
        while not node.exit:
            if site.cluster.connected(node) and site.cluster.database is not database:
                database = site.cluster.database
                yield from _await(run.backend.start_sql(site, my_cnf))
            run.report(healthy=site.cluster.connected(node))
            yield Wait.CLUSTER
    return node.exit


def _my_cnf(container: Container, command: Command) -> str:
    path = command.option("--defaults-file")
    if path is None:
        return ""
    if not command.words[1].startswith("--defaults-file"):
        raise SqlStartError(f"unknown variable 'defaults-file={path}'")
    content = text(container, path)
    if content is None:
        raise SqlStartError(f"Failed to open required defaults file: {path}")
    return content


def _await(future: Future[None]) -> Generator[Wait, None, None]:
    while not future.done():
        yield Wait.OUTSIDE
    future.result()
