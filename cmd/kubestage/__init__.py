"""The library for writing controllers: `from kubestage import Controller, Continue, ...`.

The names are listed in `_library.py`, and imported on first use, since every command imports this package too.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if (_found := find_spec("controller")) and _found.submodule_search_locations is None:
    raise ImportError(
        f"{_found.origin} hides kubestage's package `controller`: rename it, or run it with `kubestage run --load`"
    )

if TYPE_CHECKING:
    from kubestage._library import *  # noqa: F403
else:

    def __getattr__(name):
        library = import_module("kubestage._library")
        if name != "__all__" and name not in library.__all__:
            raise AttributeError(f"module 'kubestage' has no attribute {name!r}")
        return getattr(library, name)

    def __dir__():
        return __getattr__("__all__")
