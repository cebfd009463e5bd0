import subprocess

import pytest

from tests.support.sandbox.operators import KUBESTAGE, clean_environment


@pytest.fixture
def command(sandbox, namespace):
    """The command line and environment for a user whose context names the test's namespace."""
    kubeconfig = sandbox.kubeconfig_for(f"user-{namespace}", namespace=namespace)
    return lambda *words: {
        "args": [KUBESTAGE, *words],
        "env": clean_environment() | {"KUBECONFIG": str(kubeconfig)},
    }


@pytest.fixture
def kubestage(command):
    def run(*words, input=None, code=0):
        done = subprocess.run(**command(*words), input=input, capture_output=True, timeout=300)
        assert done.returncode == code, done.stdout.decode() + done.stderr.decode()
        return done.stdout.decode() + done.stderr.decode()

    return run
