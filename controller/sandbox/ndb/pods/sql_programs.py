"""The programs in a SQL pod's containers."""

import posixpath
import re
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace

from controller.sandbox.ndb.model.state import Database, Exit
from controller.sandbox.ndb.pods import tls
from controller.sandbox.ndb.pods.launch import Command, is_on_a_claim, servers_in, text
from controller.sandbox.ndb.pods.run import DATA_DIRECTORY, DONE, Run, Steps, Wait
from controller.sandbox.ndb.site import Account, FirstStart, SqlStartError
from controller.sandbox.workload import Container

_INIT_SCRIPTS = "/docker-entrypoint-initdb.d"
_LOCAL_OPERATOR = "ndb-operator-local"
# An init script that names this table runs the user's scripts only once for each cluster.
_RECORD = "kubestage_setup"
_DEFAULT_ENGINE = re.compile(r"default[-_]storage[-_]engine[ \t]*=\W*ndb", re.IGNORECASE)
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
    own_text = text(container, command.words[0]) or ""
    local_operator = replace(operator, user=_LOCAL_OPERATOR) if _LOCAL_OPERATOR in own_text else None
    paths = [path for path in container.files.under(_INIT_SCRIPTS) if path.endswith(".sql")]
    scripts = {posixpath.basename(path): text(container, path) or "" for path in paths}
    first_start = FirstStart(container.pod_name, env["MYSQL_ROOT_PASSWORD"], operator, local_operator, {})
    database = run.site.cluster.database
    run.site.ndb_by_default = _is_ndb_default(container, command.wrapped)
    yield from _await(run.backend.initialise(run.site, first_start))
    if _RECORD in own_text:
        while scripts and not container.pod_name.endswith("-0") and _needs_scripts(run, database):
            yield Wait.OUTSIDE
        due = scripts.keys() - database.init_scripts if _needs_scripts(run, database) else set()
        scripts = {name: script for name, script in scripts.items() if name in due}
    for name, script in scripts.items():
        database.initializing = True
        yield from _await(run.backend.initialise(run.site, replace(first_start, scripts={name: script})))
        database.init_scripts.add(name)
        run.site.scripts_run.append((container.pod_name, name))
    database.initializing = False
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
    host = yield from tls.join(run, command, "ndb-api", site.cluster.fetch(servers))
    if isinstance(host, Exit):
        return host
    run.process = node = site.cluster.start_sql_node(host, node_ids, servers)
    node.client_tls = tls.for_clients(run, command)
    while not node.exit and not site.cluster.connected(node):
        yield Wait.CLUSTER
    with ExitStack() as sockets:
        database = site.cluster.database
        if not node.exit:
            site.ndb_by_default = _is_ndb_default(container, command)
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


def _needs_scripts(run: Run, database: Database) -> bool:
    is_new = not database.init_scripts and not database.tables
    return (is_new or database.initializing) and not run.site.cluster.sql_nodes


def _is_ndb_default(container: Container, command: Command) -> bool:
    return bool(_DEFAULT_ENGINE.search("\n".join([*command.words, _my_cnf(container, command)])))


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
