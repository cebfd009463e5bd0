"""Keeps secrets out of a journal. A text is hidden because of the field that holds it, whatever it says."""

import base64
import copy
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from controller.kube.resources import CONFIG_MAPS, SECRETS
from controller.runtime.journal.messages import Messages
from controller.runtime.journal.pseudonyms import Pseudonyms
from controller.runtime.journal.unknown_fields import hide_unknown
from controller.runtime.privacy import Privacy, PrivateText, Subject, TextKind
from informers import Object

# Fields that are hidden whole. Any controller may meet `myCnf`, in the plan on an NdbCluster's StatefulSet.
_HIDDEN_FIELDS: dict[str, TextKind] = {"command": "command", "args": "command", "myCnf": "field"}
# Fields that hold named values, as a list of entries or as a map.
_NAMED_VALUES: dict[str, TextKind] = {"env": "variable", "httpHeaders": "header"}
# Users choose the keys of these maps, so a key such as `command` does not mark a secret.
_LABEL_MAPS = frozenset({"labels", "matchLabels", "nodeSelector", "selector"})
_DATA_FIELDS = ("data", "stringData", "binaryData")
_OUR_DOMAIN = "kubestage.io"
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_NO_SUBJECT = Subject()


class Redactor:
    """Makes copies of JSON values with their private texts hidden. Not thread-safe."""

    def __init__(self, privacy: Privacy, pseudonyms: Pseudonyms, messages: Messages) -> None:
        self._stand_in, self._embedded = privacy.stand_in, privacy.embedded
        self._fields: dict[str, TextKind] = dict.fromkeys(privacy.fields, "field")
        self._fields |= _HIDDEN_FIELDS
        self._domains = tuple(f".{domain}" for domain in (_OUR_DOMAIN, *privacy.annotation_domains) if domain)
        self._pseudonyms = pseudonyms
        self._messages = messages
        self._subject = _NO_SUBJECT
        self._parents: list[Mapping[str, Any]] = []

    def object(self, obj: Object) -> Any:
        return self._about(Subject(obj.resource, obj.name, obj.labels))._manifest(obj.to_dict())

    def body(self, body: Any, subject: Subject) -> Any:
        """Redacts a request's body: a manifest, a merge patch or a JSON patch."""
        redactor = self._about(subject)
        if subject.resource == SECRETS:
            return body  # `body_of` has left only the names of its keys
        if isinstance(body, list):
            return [redactor._operation(operation) for operation in body]
        return redactor._manifest(body) if isinstance(body, dict) else body

    def digested(self, value: Any) -> Any:
        """Redacts the input of a digest, to give what a replay will hash."""
        redactor = self._about(Subject(is_sent=True))
        if not isinstance(value, str):
            return redactor.value(value)
        kept = redactor._declared(value, "digested", "")
        return self._pseudonyms.of(value) if kept is None else kept

    def value(self, value: Any) -> Any:
        if self._embedded:
            value = hide_unknown(value, "", self._embedded, lambda item: self._whole(item, "field", ""))
        return self._known(value)

    def _known(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            self._parents.append(value)
            try:
                return {name: self._member(name, item) for name, item in value.items()}
            finally:
                self._parents.pop()
        if isinstance(value, list):
            return [self._known(item) for item in value]
        return value

    def pseudonym(self, secret: str) -> str:
        self._messages.watch_for(secret)
        return self._pseudonyms.of(secret)

    def document(self, text: str) -> str:
        try:
            parsed = msgspec.json.decode(text)
            hidden = self.value(parsed)
        except (msgspec.DecodeError, RecursionError):
            names = (*self._fields, *_NAMED_VALUES)
            may_hold_secrets = any(f'"{name}"' in text for name in names)
            return self.pseudonym(text) if may_hold_secrets else self._messages.hidden(text)
        return text if hidden == parsed else msgspec.json.encode(hidden).decode()

    def _text(self, text: str) -> str:
        return self.document(text) if _JSON_START.match(text) else self._messages.hidden(text)

    def _about(self, subject: Subject) -> "Redactor":
        redactor = copy.copy(self)
        redactor._subject, redactor._parents = subject, []
        return redactor

    def _manifest(self, manifest: dict[str, Any]) -> Any:
        if self._subject.resource in (CONFIG_MAPS, SECRETS):
            return self._with_data(manifest, is_secret=self._subject.resource == SECRETS)
        return self.value(manifest)

    def _operation(self, operation: dict[str, Any]) -> Any:
        """Redacts a JSON patch operation, treating its value as if it were at its path."""
        if "value" not in operation:
            return operation
        steps = [step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:]]
        placed = operation["value"]
        for step in reversed(steps):
            placed = [placed] if step == "-" or step.isdecimal() else {step: placed}
        hidden = self._manifest(placed) if isinstance(placed, dict) else self.value(placed)
        for step in steps:
            hidden = hidden[0] if isinstance(hidden, list) else hidden[step]
        return {**operation, "value": hidden}

    def _member(self, name: str, value: Any) -> Any:
        if name in self._fields:
            return self._whole(value, self._fields[name], name)
        if not isinstance(value, dict | list):
            return self._text(value) if isinstance(value, str) else value
        if name in _NAMED_VALUES:
            return self._named_values(value, _NAMED_VALUES[name])
        if name == "annotations":
            return self._annotations(value)
        if isinstance(value, list):
            return [self._item(item) for item in value]
        if name in _LABEL_MAPS and not any(isinstance(item, dict | list) for item in value.values()):
            return value
        return self._structure(name, value)

    def _structure(self, name: str, value: dict[str, Any]) -> Any:
        if name in ("waiting", "terminated") and isinstance(message := value.get("message"), str):
            return self._known(value) | {"message": self._container_message(message, name)}
        if name == "httpGet" and "path" in value:  # its query may hold a token
            return self._known(value) | {"path": self._whole(value["path"], "header", "path")}
        return self._item(value)

    def _item(self, value: Any) -> Any:
        """Redacts a nested value, which may be the whole manifest of a ConfigMap or a Secret."""
        if isinstance(value, dict) and value.get("kind") in ("ConfigMap", "Secret"):
            return self._with_data(value, is_secret=value["kind"] == "Secret")
        return self._known(value)

    def _container_message(self, message: str, state: str) -> str:
        kept = message if state == "waiting" else self._declared(message, "output", "message")
        if kept is None:
            return self.pseudonym(message)
        self._messages.search(kept)
        return self._messages.hidden(kept)

    def _named_values(self, entries: dict[str, Any] | list[Any], kind: TextKind) -> Any:
        if isinstance(entries, dict):
            return {name: self._whole(value, kind, name) for name, value in entries.items()}
        return [
            self._entry(entry, kind) if isinstance(entry, dict) else self._whole(entry, kind, "")
            for entry in entries
        ]

    def _entry(self, entry: dict[str, Any], kind: TextKind) -> Any:
        name = str(entry.get("name", ""))
        # A name with "=" in it is a whole assignment in the wrong field.
        readable = ("valueFrom",) if "=" in name else ("valueFrom", "name")
        return {
            key: item if key in readable else self._whole(item, kind, name) for key, item in entry.items()
        }

    def _annotations(self, annotations: dict[str, Any] | list[Any]) -> Any:
        if isinstance(annotations, list):
            return self._whole(annotations, "annotation", "")
        return {key: self._annotation(key, value) for key, value in annotations.items()}

    def _annotation(self, key: str, value: Any) -> Any:
        domain, slash, _ = key.partition("/")
        if not (slash and f".{domain}".endswith(self._domains) and isinstance(value, str)):
            return self._whole(value, "annotation", key)
        return self._text(value)

    def _with_data(self, manifest: dict[str, Any], *, is_secret: bool) -> Any:
        result = {}
        for field, entries in manifest.items():
            if field not in _DATA_FIELDS:
                result[field] = self._member(field, entries)
            elif isinstance(entries, dict) and field == ("data" if is_secret else "binaryData"):
                result[field] = {key: self._encoded(value) for key, value in entries.items()}
            elif isinstance(entries, dict):
                result[field] = {key: self._whole(value, "data", key) for key, value in entries.items()}
            else:
                result[field] = self._whole(entries, "data", "")
        return result

    def _encoded(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            secret = base64.b64decode(value).decode(errors="surrogateescape")
        except (ValueError, TypeError):
            secret = str(value)
        return base64.b64encode(self.pseudonym(secret).encode()).decode()

    def _whole(self, value: Any, kind: TextKind, key: str) -> Any:
        if isinstance(value, str):
            kept = self._declared(value, kind, key)
            return self.pseudonym(value) if kept is None else kept
        if isinstance(value, list):
            return [self._whole(item, kind, key) for item in value]
        if isinstance(value, Mapping):
            return {name: self._whole(item, kind, key) for name, item in value.items()}
        if value is None or isinstance(value, bool):
            return value
        # A number stays one, so that a spec which is refused for it is refused in a replay too.
        return type(value)(int(self.pseudonym(str(value))[-8:], 16))

    def _declared(self, value: str, kind: TextKind, key: str) -> str | None:
        if self._stand_in is None:
            return None
        return self._stand_in(PrivateText(value, kind, key, self._subject, tuple(self._parents)), self)
