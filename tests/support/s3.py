"""A real S3 server, MinIO from conda-forge, with one bucket."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from controller.sandbox.servers import Bundle, fetch

MINIO = Bundle("s3", "An S3 server", ("minio-server",), ("minio",))
BUCKET = "backups"
# The secret begins with a word for the search for leaks.
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "kubestage", "AWS_SECRET_ACCESS_KEY": "StoreKeyCanary/+0123456789"}
_SETTINGS = {
    "MINIO_ROOT_USER": CREDENTIALS["AWS_ACCESS_KEY_ID"],
    "MINIO_ROOT_PASSWORD": CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
    "MINIO_BROWSER": "off",
    # It would ask its maker's server for a newer release.
    "MINIO_UPDATE": "off",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class S3Server(contextlib.AbstractContextManager):
    """With public.crt and private.key in `folder`/certs it speaks TLS. `through` wraps its command line."""

    def __init__(self, folder, host="127.0.0.1", port=None, through=lambda *argv: list(argv)):
        self.folder = folder
        self.address = f"{host}:{port or free_port()}"
        self.endpoint = f"{'https' if (folder / 'certs/public.crt').exists() else 'http'}://{self.address}"
        self._through = through
        self._process = None
        (folder / "data" / BUCKET).mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        settings = [f"{name}={value}" for name, value in _SETTINGS.items()]
        options = [f"--address={self.address}", f"--certs-dir={self.folder}/certs"]
        argv = ["env", *settings, fetch(MINIO) / "bin/minio", "server", *options, self.folder / "data"]
        log = self.folder / "log"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(self._through(*argv), start_new_session=True, **streams)
        deadline = time.monotonic() + 120
        while "API: http" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"the S3 server did not start:\n{log.read_text()}")
            time.sleep(0.1)

    def kill(self):
        """As a crash would. `start` brings it back with its files."""
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def paths(self, prefix=""):
        """The objects in the bucket. The server keeps a folder with this file for each."""
        root = self.folder / "data" / BUCKET
        return sorted(str(meta.parent.relative_to(root)) for meta in (root / prefix).rglob("xl.meta"))
