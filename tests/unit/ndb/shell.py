"""A pod's file system and programs in a temporary folder, for running the pods' scripts."""

import re
import shutil
import subprocess

from controller.ndb import scripts

BASH = shutil.which("bash")


class ScriptPod:
    """Its PATH has only what the scripts are allowed to use, and what a test adds."""

    def __init__(self, root, **environment):
        self.root = root
        self.environment = {"PATH": str(root / "bin"), **environment}
        for name, text in scripts.load().items():
            self.write(
                name, re.sub("/var/lib/ndb|/docker-entrypoint-initdb.d", lambda m: f"{root}{m[0]}", text)
            )
        for folder in ("bin", "var/lib/ndb/run", "var/lib/ndb/data"):
            (root / folder).mkdir(parents=True)
        for name in ("awk", "rm"):
            self.link(name, shutil.which(name))

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, as a kubelet does it, since a script may be reading.
        file.with_suffix(".new").write_text(text)
        return file.with_suffix(".new").replace(file)

    def link(self, name, program):
        (self.root / "bin" / name).symlink_to(program)

    def program(self, name, body):
        self.write(f"bin/{name}", f"#!{BASH}\n{body}\n").chmod(0o755)

    def start(self, script, *arguments):
        return subprocess.Popen(
            [BASH, self.root / script, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, script, *arguments):
        """The exit code and the output."""
        with self.start(script, *arguments) as process:
            try:
                output, _ = process.communicate(timeout=400)
            finally:
                process.terminate()
        return process.returncode, output
