"""Keeping secrets out of a journal.

Each becomes a pseudonym, made with a key that is never stored. Equal secrets get equal pseudonyms, so a replay
still sees whether a password has changed, and nobody can test a guess against one.
"""

import base64
import hmac
import re
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from controller.kube.api import Request
from controller.kube.resources import SECRETS
from controller.runtime.ports import Sensitive
from informers import Object

# Oracle's operator leaves a password unquoted in its pods' commands, spaces and all, with at most one option
# after it. So all up to the end of the JSON string is taken for the password.
_PASSWORD_OPTION = re.compile(rb'(--[\w.-]{0,40}password=)((?:[^"\\]|\\.)*?)(?=(?: --initial)?")')
_OUR_ANNOTATIONS = "kubestage.io/"


class Redactor:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def object(self, obj: Object) -> bytes:
        manifest = obj.to_dict()
        if obj.resource == SECRETS:
            manifest["data"] = {
                name: self._pseudonym(base64.b64decode(value or ""))
                for name, value in manifest.get("data", {}).items()
            }
            # Tools keep the last applied manifest, data included, in annotations.
            ours = {name: text for name, text in obj.annotations.items() if name.startswith(_OUR_ANNOTATIONS)}
            manifest["metadata"]["annotations"] = ours
        return msgspec.json.encode(manifest)

    def line(self, line: bytes) -> bytes:
        """Hides passwords that are given as options, wherever in a finished line they stand."""
        if b"password=" not in line:
            return line
        return _PASSWORD_OPTION.sub(lambda found: found[1] + self._pseudonym(_unescaped(found[2])), line)

    def _pseudonym(self, secret: bytes) -> bytes:
        return b"hidden-" + hmac.digest(self._key, secret, "sha256").hex()[:16].encode() if secret else b""


def _unescaped(json_text: bytes) -> bytes:
    return msgspec.json.decode(b'"' + json_text + b'"', type=str).encode()


def plain(value: object) -> Any:
    """A value as JSON would give it back, with nothing `Sensitive` in it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_stand_in))


def _stand_in(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return repr(value) if isinstance(value, Sensitive) else f"<{type(value).__name__}>"


def body_of(request: Request) -> Any:
    """Of a write to a Secret, only which keys it touches."""
    body = plain(request.body)
    if request.resource != SECRETS or request.verb == "delete" or body is None:
        return body
    if isinstance(body, list):
        return [{"op": operation["op"], "path": operation["path"]} for operation in body]
    return {field: sorted(body[field] or ()) for field in ("data", "stringData") if field in body}
