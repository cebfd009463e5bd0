"""Datadog's two keys, from files or the environment. No message here ever quotes one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from controller.runtime.errors import ConfigurationError
from controller.slo.datadog.port import NoKeys

_FILE_OF_VARIABLE = {"DD_API_KEY": "api-key", "DD_APP_KEY": "app-key"}
_MAX_BYTES = 1024
_HEADER_SAFE = re.compile(rf"[!-~]{{1,{_MAX_BYTES}}}")


@dataclass(frozen=True, repr=False)
class Keys:
    api: str
    app: str


class KeySource:
    """Reads the keys at every call, so that a rotated Secret needs no restart. A file overrides a variable."""

    def __init__(self, environment: Mapping[str, str], directory: Path | None) -> None:
        self._directory = directory
        self._variables = {name: environment.get(name, "").strip() for name in _FILE_OF_VARIABLE}
        for name, key in self._variables.items():
            if key and (flaw := _flaw(key)):
                raise ConfigurationError(f"{name} {flaw}")

    def read(self) -> Keys:
        keys = {
            name: self._from_file(file) or self._variables[name] for name, file in _FILE_OF_VARIABLE.items()
        }
        if missing := [name for name, key in keys.items() if not key]:
            files = " and ".join(_FILE_OF_VARIABLE[name] for name in missing)
            where = (
                f", or put {files} into the Secret mounted at {self._directory}" if self._directory else ""
            )
            raise NoKeys(f"the operator lacks Datadog keys: set {' and '.join(missing)}{where}")
        return Keys(*keys.values())

    def _from_file(self, name: str) -> str:
        if self._directory is None:
            return ""
        path = self._directory / name
        try:
            with path.open("rb") as file:
                key = file.read(_MAX_BYTES + 1).decode("utf-8-sig", "replace").strip()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise NoKeys(f"cannot read the Datadog key in {path}: {error.strerror}") from None
        if key and (flaw := _flaw(key)):
            raise NoKeys(f"the Datadog key in {path} {flaw}")
        return key


def _flaw(key: str) -> str | None:
    if key.startswith("ENC["):
        return "is an ENC[...] handle, and secret backends are not supported: give the key itself"
    if not _HEADER_SAFE.fullmatch(key):
        return "is too long, or holds spaces or characters outside ASCII"
    return None
