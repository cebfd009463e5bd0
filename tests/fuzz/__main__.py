"""Runs atheris on each parser in turn. Corpora and failing inputs are kept in build/fuzz."""

import argparse
import multiprocessing
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["informers", "controller", "tests"]):
    from tests.fuzz.targets import TARGETS

OUTPUT = Path(__file__).parents[2] / "build" / "fuzz"
# Longer than any line that the parsers of short lines take.
_LIMITS = ("-max_len=8192", "-timeout=20", "-rss_limit_mb=512")


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    target, corpus = TARGETS[name], OUTPUT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [*_LIMITS, f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-verbosity=0"]
    if target.tokens:
        dictionary = corpus.with_suffix(".dict")
        escaped = ("".join(f"\\x{byte:02x}" for byte in token) for token in target.tokens)
        dictionary.write_text("".join(f'"{token}"\n' for token in escaped))
        flags.append(f"-dict={dictionary}")
    atheris.Setup([name, str(corpus), *flags, "-print_final_stats=1", "-print_funcs=0"], target.check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    options = parser.parse_args()
    failed = []
    for name in options.target or TARGETS:
        print(f"== {name}", flush=True)
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, options.seconds))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The inputs are in {OUTPUT}.")


main()
