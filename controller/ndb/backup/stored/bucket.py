"""A store in an S3 bucket."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import certifi
from obstore import exceptions
from obstore.store import S3Store

from controller.ndb.api.backup_spec import Bucket
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored.store import CHUNK_BYTES, Store

_PART_BYTES = 8 << 20
# S3 allows 10,000 parts. The rest is room for a size that was only an estimate.
_MOST_PARTS = 9000
_PARTS_AT_ONCE = 2
# Long enough for a server to restart. Each phase's deadline limits the whole.
_RETRY_FOR = timedelta(minutes=1)


class BucketStore(Store):
    def __init__(self, bucket: Bucket, folder: str, credentials: Mapping[str, str], authority: bytes) -> None:
        """Without `credentials`, the library looks for the pod's own identity."""
        self.url = f"s3://{bucket.bucket}/{folder}"
        config: Any = {"region": bucket.region, **credentials}
        # The default limit is for the whole of a request, and would cut off a large download.
        options: Any = {"timeout": "7d", "read_timeout": "2min"}
        if bucket.endpoint:
            config["endpoint"] = bucket.endpoint.rstrip("/")
            options["allow_http"] = bucket.endpoint.startswith("http://")
        # Added to the image's own. The library refuses to work with none, even over plain HTTP.
        options["root_certificate"] = authority or certifi.contents().encode()
        # The pauses are random, and can stay near 0.1 s. So the count must not run out before the time.
        retries: Any = {"max_retries": 1000, "retry_timeout": _RETRY_FOR}
        with self._errors():
            self._s3 = S3Store(
                bucket.bucket, prefix=folder, config=config, client_options=options, retry_config=retries
            )

    def put(self, path: str, chunks: Iterable[bytes], size: int = 0) -> None:
        part = max(_PART_BYTES, size // _MOST_PARTS)
        with self._errors():
            self._s3.put(path, iter(chunks), chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

    def create(self, path: str, content: bytes) -> bool:
        with self._errors(), suppress(exceptions.AlreadyExistsError):
            self._s3.put(path, content, mode="create")
            return True
        return False

    def get(self, path: str) -> Iterator[bytes] | None:
        with self._errors(), suppress(FileNotFoundError, exceptions.NotFoundError):
            return self._chunks(self._s3.get(path).stream(min_chunk_size=CHUNK_BYTES))
        return None

    def files(self, folder: str) -> dict[str, int]:
        with self._errors():
            return {file["path"]: file["size"] for page in self._s3.list(folder) for file in page}

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            found = self._s3.list_with_delimiter(folder)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def delete(self, path: str) -> None:
        with self._errors(), suppress(FileNotFoundError, exceptions.NotFoundError):
            self._s3.delete(path)

    def delete_folder(self, folder: str) -> None:
        for path in self.files(folder):
            self.delete(path)

    def _chunks(self, stream: Iterable[bytes]) -> Iterator[bytes]:
        with self._errors():
            yield from map(bytes, stream)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise Failure("StoreRefused", f"{self.url}: {_summary(error)}") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise Failure("StoreFailed", f"{self.url}: {_summary(error)}") from None


def _summary(error: Exception) -> str:
    """The error without the server's reply, apart from its code. A reply can quote the request's token."""
    text = str(error)
    code = re.search(r"<Code>(\w+)</Code>", text)
    first = re.split(r"[<\n]", text, maxsplit=1)[0].strip(": ")
    return re.sub(r"\?\S*", "", first) + (f": {code[1]}" if code else "")
