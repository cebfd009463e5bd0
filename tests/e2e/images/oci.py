"""Writing OCI images from folders, which needs neither a registry nor a builder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.shell import run


@dataclass(frozen=True)
class Layer:
    """An uncompressed tar file, with its digest in a file beside it."""

    path: Path

    @classmethod
    def pack(cls, root, path, *options):
        run("tar", "--create", "--file", path, "--numeric-owner", "--directory", root, *options, ".")
        with path.open("rb") as archive:
            path.with_suffix(".sha256").write_text(hashlib.file_digest(archive, "sha256").hexdigest())
        return cls(path)

    @property
    def digest(self):
        return self.path.with_suffix(".sha256").read_text()


def write_image(folder, name, layers, **config):
    """An OCI layout in `folder`, whose layers are links. `config` takes the format's keys: Env, Cmd, User."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)

    def describe(kind, digest):
        media_type = f"application/vnd.oci.image.{kind}"
        return {
            "mediaType": media_type,
            "digest": f"sha256:{digest}",
            "size": (blobs / digest).stat().st_size,
        }

    def store(kind, document):
        content = json.dumps(document).encode()
        digest = hashlib.sha256(content).hexdigest()
        (blobs / digest).write_bytes(content)
        return describe(f"{kind}.v1+json", digest)

    for layer in layers:
        (blobs / layer.digest).symlink_to(layer.path)
    contents = [describe("layer.v1.tar", layer.digest) for layer in layers]
    settings = {
        "architecture": "amd64",
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in contents]},
        "history": [{"created_by": layer.path.stem} for layer in layers],
    }
    manifest = store(
        "manifest", {"schemaVersion": 2, "config": store("config", settings), "layers": contents}
    )
    manifest["annotations"] = {"io.containerd.image.name": name}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder
