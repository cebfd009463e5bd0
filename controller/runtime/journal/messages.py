"""Hides the secret values that messages quote.

An error's text is copied into the status, events and memory. It must be hidden in the same way in all of them,
because a replay builds those from the redacted error and compares them with the record.
"""

import json
import re
from collections.abc import Callable, Iterator

from cachetools import LRUCache

from controller.runtime.journal.pseudonyms import Pseudonyms
from informers.refusals import without_values

# The API server ends this refusal with a diff of the pod's spec.
_POD_DIFF = re.compile(r"(pod updates may not change fields[^\n]*+)(?:\n[-+@ \t\u00a0][^\n]*+)++")
# Oracle's operator leaves a password unquoted, spaces and all, with at most one option after it.
_PASSWORD_OPTION = re.compile(r"(--[\w.-]{0,40}password=)(.*?)(?=(?: --initial)?\Z)", re.DOTALL)

# Shorter texts occur in messages by chance, and no message quotes a longer one whole.
_MIN_SECRET_LENGTH, _MAX_SECRET_LENGTH = 6, 4096
_MAX_RECENT_TEXTS = 4096
_MAX_QUOTES = 512
# A quote is recognised by this many characters before it, so that the same word elsewhere stays readable.
_CONTEXT_LENGTH = 12
_JOINERS = frozenset(".-_/[")


class Messages:
    """Finds and hides quotes of recently hidden texts in messages. Not thread-safe."""

    def __init__(self, pseudonyms: Pseudonyms) -> None:
        self.quotes_found = 0
        self._pseudonym = pseudonyms.of
        self._recent: dict[str, None] = {}  # oldest first
        self._quotes: LRUCache[tuple[str, str], None] = LRUCache(_MAX_QUOTES)

    def watch_for(self, secret: str) -> None:
        """Notes a text that was hidden, and the parts and spellings in which a message may quote it."""
        if len(secret) < _MIN_SECRET_LENGTH:
            return
        forms = [secret, secret.partition("=")[2], json.dumps(secret, ensure_ascii=False)[1:-1]]
        if "\n" in secret:
            forms += map(str.strip, secret[:_MAX_SECRET_LENGTH].split("\n"))
        for form in forms:
            if _MIN_SECRET_LENGTH <= len(form) <= _MAX_SECRET_LENGTH:
                self._recent.pop(form, None)
                self._recent[form] = None
        while len(self._recent) > _MAX_RECENT_TEXTS:
            del self._recent[next(iter(self._recent))]

    def search(self, message: str, by_chance: Callable[[str], bool] = lambda secret: False) -> None:
        """Finds quotes of recently hidden texts, which `hidden` then hides in every message."""
        message = _without_refused_values(message)
        for secret in [text for text in self._recent if text in message]:
            starts = [at for at in _places(secret, message) if _stands_alone(message, at, at + len(secret))]
            for start in starts if starts and not by_chance(secret) else ():
                quote = message[max(start - _CONTEXT_LENGTH, 0) : start].rpartition("\n")[2], secret
                self.quotes_found += quote not in self._quotes
                self._quotes[quote] = None

    def hidden(self, text: str) -> str:
        text = self._without_quotes(_without_refused_values(text)) if " " in text else text
        if "password=" not in text:
            return text
        return _PASSWORD_OPTION.sub(self._password_option, text)

    def _password_option(self, found: re.Match[str]) -> str:
        return found[1] + self._pseudonym(found[2])

    def _without_quotes(self, message: str) -> str:
        found = [
            (at + len(context), -len(secret), secret)
            for context, secret in self._quotes
            if secret in message
            for at in _places(context + secret, message)
        ]
        parts, done = [], 0
        for start, _, secret in sorted(found):
            if start + len(secret) > done:
                parts += [message[done:start], self._pseudonym(secret)]
                done = start + len(secret)
        return "".join([*parts, message[done:]])


def _without_refused_values(message: str) -> str:
    """Removes values that an API refusal quotes. Our errors lack them, but an old or foreign status may not."""
    if " value: " in message:
        message = without_values(message)
    return _POD_DIFF.sub(r"\1", message) if "pod updates" in message else message


def _places(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


def _stands_alone(text: str, start: int, end: int) -> bool:
    before, after = text[max(start - 1, 0) : start], text[end : end + 2]
    # A plain word may also be a step of a field's path or a part of a name, as in spec.containers[0].
    if text[start:end].isalpha() and (before in _JOINERS or (after[:1] in _JOINERS and after[1:].isalnum())):
        return False
    return not (before.isalnum() or after[:1].isalnum())
