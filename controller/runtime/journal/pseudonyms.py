"""Pseudonyms, made with a key that is never stored.

Equal texts get equal pseudonyms, so a replay still sees whether a password has changed, and nobody can test a
guess against one.
"""

import hmac
import re
import secrets

PSEUDONYM = re.compile(r"hidden-[0-9a-f]{16}")

# These cannot be passwords, and controllers often read them from annotations.
_LEFT_AS_THEY_ARE = ("", "true", "false")


class Pseudonyms:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def of(self, text: str) -> str:
        if text in _LEFT_AS_THEY_ARE:
            return text
        return "hidden-" + hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256")[:8].hex()
