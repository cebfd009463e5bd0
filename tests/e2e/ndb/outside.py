"""`kubestage run` from this checkout, as a user runs it against a kubeconfig."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

KUBESTAGE = Path(sys.executable).with_name("kubestage")


@contextlib.contextmanager
def operator_outside(namespace, initializer_image, command=lambda *argv: argv, scratch=None):
    """Yields a function that reads its log. `command` turns its command line into the one to run."""
    argv = command(
        *("env", f"NDB_OPERATOR_IMAGE={initializer_image}", KUBESTAGE),
        *("run", "--controllers=ndb", f"--watch-namespace={namespace}"),
        *(
            f"--leader-election-namespace={namespace}",
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
        ),
    )
    with tempfile.NamedTemporaryFile(prefix="kubestage-run-", dir=scratch) as log:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield lambda: Path(log.name).read_text(errors="replace")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
