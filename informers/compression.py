"""Keeps cached objects compressed, for a controller that has many of them and reads each seldom.

Objects of one kind are much alike, so each is compressed against a dictionary that is made of earlier ones.
Every read gives a new `Object`, whose views go away with it.
"""

import msgspec
from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor

from informers.objects import Object, Resource

# How many objects make a dictionary. They are consecutive, so take enough for each variant that one owner has.
_SAMPLES = 8
# Each compression reads the whole dictionary first.
_DICTIONARY_BYTES = 2**17
# Old dictionaries stay in memory while objects use them, so they are renewed ever less often.
_GROWTH = 8


class Compressed(msgspec.Struct, frozen=True, gc=False):
    """What a store keeps in place of an object. Any thread may read it."""

    resource: Resource
    key: str
    resource_version: str
    digest: int
    data: bytes
    dictionary: ZstdCompressionDict | None

    def is_same_as(self, other: Object) -> bool:
        return self.resource_version == other.resource_version and self.digest == hash(other.to_bytes())

    def decompress(self) -> Object:
        return Object.from_bytes(self.resource, ZstdDecompressor(self.dictionary).decompress(self.data))


class Compressor:
    """Compresses the objects of one store, on the thread that writes to it."""

    def __init__(self) -> None:
        self._dictionary: ZstdCompressionDict | None = None
        self._samples: list[bytes] = []
        self._count = 0
        self._renew_at = _SAMPLES

    def compress(self, obj: Object) -> Compressed:
        document = obj.to_bytes()
        self._learn(document)
        # Copy the bytes: the compressor's buffer has spare room.
        data = bytes(memoryview(ZstdCompressor(dict_data=self._dictionary).compress(document)))
        return Compressed(obj.resource, obj.key, obj.resource_version, hash(document), data, self._dictionary)

    def _learn(self, document: bytes) -> None:
        self._count += 1
        if self._count > self._renew_at - _SAMPLES:
            self._samples.append(document[-_DICTIONARY_BYTES:])
        if self._count == self._renew_at:
            content = b"".join(self._samples)[-_DICTIONARY_BYTES:]
            self._dictionary = ZstdCompressionDict(content, DICT_TYPE_RAWCONTENT)
            self._samples, self._renew_at = [], self._renew_at * _GROWTH
