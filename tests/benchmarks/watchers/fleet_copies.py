"""Several managers in one process, each built as `kubestage run` builds its one, with its own caches."""

import gc
import os
import signal
import sys
from contextlib import ExitStack

from controller.runtime import configure_logs
from informers.objects import parts_of
from kubestage.cli.connection import connection_options
from kubestage.cli.run.build import build_manager
from kubestage.cli.run.command import GC_THRESHOLD, run
from kubestage.cli.run.options import RunOptions
from tests.benchmarks.watchers.tally import report


def start_manager(stack, flags):
    parts_of.cache_clear()  # or the copies would share their objects' parts, which different clusters cannot
    with run.make_context("run", list(flags)) as context:
        options = connection_options(lambda **given: RunOptions(**given))(**context.params)
    cluster = stack.enter_context(options.connection.open())
    manager = stack.enter_context(build_manager(options, cluster, os.environ))
    manager.start()
    return manager


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    configure_logs()
    gc.set_threshold(GC_THRESHOLD)
    with ExitStack() as managers:
        while True:
            latest = start_manager(managers, sys.argv[1:])
            report("port", latest.endpoints["metrics"].port)
            signal.sigwait({signal.SIGUSR1})
            # It keeps all that it holds. Its health checks would take the core from the next one.
            for runner in latest.runners:
                runner.stop(grace=30)
