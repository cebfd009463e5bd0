"""A pod's file system and programs in a temporary folder, for running the pods' scripts."""

import re
import shutil
import subprocess

from controller.ndb.manifests import scripts

BASH = shutil.which("bash")
FOLDERS = "/var/lib/ndb|/docker-entrypoint-initdb.d|/proc/net|/dev/termination-log"


class ScriptPod:
    """A pod for running scripts in. Its PATH has only what the scripts may use, and what a test adds."""

    def __init__(self, root, **environment):
        self.root = root
        self.environment = {"PATH": str(root / "bin"), **environment}
        for name, text in scripts.load().items():
            moved = re.sub(FOLDERS, lambda match: f"{root}{match[0]}", text)
            self.write(name, moved)
            self.write(f"var/lib/ndb/scripts/{name}", moved)
        for folder in ("bin", "dev", "var/lib/ndb/run", "var/lib/ndb/data"):
            (root / folder).mkdir(parents=True)
        for name in ("awk", "rm"):
            self.link(name, shutil.which(name))

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, as a kubelet does it, since a script may be reading.
        file.with_suffix(".new").write_text(text)
        return file.with_suffix(".new").replace(file)

    def skip_pauses(self, script):
        """Each pause of the script takes no time, and moves its clock on by two seconds."""
        pause = 'read -rt "$1" <> <(:) || true'
        text = (self.root / script).read_text()
        assert pause in text
        self.write(script, text.replace(pause, "SECONDS=$((SECONDS + 2))"))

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
        """Runs a script, and returns its exit code and output."""
        with self.start(script, *arguments) as process:
            try:
                output, _ = process.communicate(timeout=400)
            finally:
                process.terminate()
        return process.returncode, output
