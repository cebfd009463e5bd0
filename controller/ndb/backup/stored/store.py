"""What backups need of a bucket or a claim."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

CHUNK_BYTES = 1 << 20


class Store(ABC):
    """The files of one cluster, by paths such as `backups/<id>/manifest.json`. Threads may share it.

    Every method raises `Failure`: "StoreRefused" if access is denied, and otherwise "StoreFailed".
    """

    #: For messages.
    url: str

    @abstractmethod
    def put(self, path: str, chunks: Iterable[bytes], size: int = 0) -> None:
        """Writes a file in constant memory. It appears whole or not at all. `size` is needed only above 50 GB."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Writes a small file, unless it exists. Returns whether it did."""

    @abstractmethod
    def get(self, path: str) -> Iterator[bytes] | None:
        """A file's chunks, or None if it is missing. A missing bucket can look the same, so list first."""

    @abstractmethod
    def files(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, at any depth, by its whole path."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly in a folder, sorted."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Removes a file, if it exists."""

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...

    def read(self, path: str) -> bytes | None:
        chunks = self.get(path)
        return None if chunks is None else b"".join(chunks)
