"""The keys of an encrypted backup. Like the manifest, this is part of the stored format.

scrypt turns the user's password and a random salt into a secret. HMAC-SHA256 of a purpose under that secret gives
each key. A sealed file is one Cobblestone-256 message (c2sp.org/chunked-encryption), whose context is its path.
"""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Iterator

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored.manifest import Encryption


class Keys:
    def __init__(self, password: bytes, salt: str) -> None:
        self._secret = hashlib.scrypt(password, salt=bytes.fromhex(salt), n=2**15, r=8, p=1, maxmem=2**26)
        self.encryption = Encryption(salt, self._derive("check").hex())

    @classmethod
    def new(cls, password: bytes) -> "Keys":
        return cls(password, secrets.token_hex(16))

    @classmethod
    def find(cls, encryption: Encryption, passwords: Iterable[bytes]) -> "Keys | None":
        candidates = (cls(password, encryption.salt) for password in dict.fromkeys(passwords))
        return next((keys for keys in candidates if keys.encryption == encryption), None)

    @property
    def ndb_password(self) -> str:
        """What NDB encrypts its files with. It would refuse many characters of the user's own password."""
        return self._derive("ndb").hex()

    def seal(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        encryptor = Cobblestone256Encryptor(self._derive("files"), path.encode())
        yield from map(encryptor.update, chunks)
        yield encryptor.finalize()

    def unseal(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        decryptor = Cobblestone256Decryptor(self._derive("files"), path.encode())
        try:
            yield from map(decryptor.update, chunks)
            yield decryptor.finalize()
        except InvalidTag:
            raise Failure("BackupDamaged", f"{path} has been changed") from None

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")
