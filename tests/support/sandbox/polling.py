"""Polls until, or while, a condition holds."""

import time

from informers import NotFound

_NOT_YET = (AssertionError, NotFound)


def eventually(check, timeout=90.0, what=""):
    """Poll `check` and return its first truthy result. A failed assertion or a `NotFound` means "not yet".

    So a `check` made of assertions must end in `return True`.
    """
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        cause = None
        try:
            if result := check():
                return result
        except _NOT_YET as error:
            result = cause = error
        if time.monotonic() > deadline:
            raise AssertionError(
                f"after {timeout:g} s, still not {what or _place(check)}: {result!r}"
            ) from cause
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def consistently(check, seconds=1.0, what=""):
    """Poll `check` for `seconds`, and fail as soon as its result is falsy."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        assert result, f"no longer {what or _place(check)}: {result!r}"
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)


def _place(check):
    code = getattr(check, "__code__", None)
    return f"{check.__name__} (line {code.co_firstlineno})" if code else repr(check)
