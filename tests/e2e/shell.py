"""Running programs, with their output in the error when they fail."""

import shlex
import subprocess


class CommandFailed(Exception):
    pass


def run(*argv, through=lambda *argv: argv, timeout=900, **options):
    """The command's standard output. `through` wraps the command line, in what an error need not show."""
    argv = [str(word) for word in argv]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(
        through(*argv), capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    if done.returncode:
        output = f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
        raise CommandFailed(f"{shlex.join(argv)} exited with {done.returncode}:\n{output}")
    return done.stdout
