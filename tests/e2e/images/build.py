"""Builds the images that the cases run, and loads them into the node."""

import shutil
import uuid

from tests.e2e.images import layers
from tests.e2e.images.oci import Layer, write_image
from tests.e2e.node.components import PAUSE_IMAGE

OPERATOR = "localhost/kubestage:e2e"
WEB_V1, WEB_V2, WEB_V2_RETAGGED = "localhost/web:v1", "localhost/web:v2", "localhost/web:stable"
SYSTEM_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"

# Like most servers, it is deaf for a while after it starts, and finishes its requests when told to stop.
WEB_SERVER = "trap 'sleep 2; exit 0' TERM; sleep 2; httpd -f -p 8080 -h /www & wait"


def scratch(node):
    # buildah makes an image's name of its path, and mkdtemp's underscores can make that name invalid.
    folder = node.state / f"image-{uuid.uuid4().hex}"
    folder.mkdir()
    return folder


def load(node, name, contents, **config):
    layout = write_image(scratch(node), name, contents, **config)
    script = 'set -o pipefail; cd "$1"; tar --create --dereference * | ctr --namespace=k8s.io images import -'
    node.run("bash", "-c", script, "load", layout)


def load_busybox_images(node):
    """The pause container, and a web server in two versions, the second under two tags."""

    def busybox(version):
        folder = scratch(node)
        root = folder / "root"
        for name in ("bin", "www"):
            (root / name).mkdir(parents=True)
        shutil.copy(layers.base() / "busybox", root / "bin")
        for name in ("sh", "sleep", "httpd", "wget"):
            (root / "bin" / name).symlink_to("busybox")
        (root / "www/index.html").write_text(f"{version}\n")
        return [Layer.pack(root, folder / "layer.tar", "--mode=a+rX")]

    first = busybox("v1")
    load(node, PAUSE_IMAGE, first, Cmd=["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"])
    for name, contents in ((WEB_V1, first), (WEB_V2, busybox("v2"))):
        load(node, name, contents, Env=["PATH=/bin"], Cmd=["sh", "-c", WEB_SERVER])
    node.run("ctr", "--namespace=k8s.io", "images", "tag", "--force", WEB_V2, WEB_V2_RETAGGED)


def build_operator(node, source=layers.REPOSITORY, name=OPERATOR):
    build(node, name, source / "deploy/Dockerfile", source, source=source)


def build(node, name, dockerfile, context, *options, source=layers.REPOSITORY):
    """A Dockerfile as it is, on a base image made of Debian's packages, with the wheels that `source` needs."""
    folder = scratch(node)
    base = write_image(folder / "base", "base", [Layer(layers.base() / "layer.tar")], Env=[SYSTEM_PATH])
    base_id = node.run("buildah", "pull", "--quiet", f"oci:{base}").strip()
    node.run(
        *(
            "buildah",
            "bud",
            "--pull-never",
            "--isolation=chroot",
            f"--volume={layers.wheels(source)}:/wheels:ro",
        ),
        *(f"--build-arg=BASE={base_id}", f"--tag={name}"),
        *(*options, f"--file={dockerfile}", context),
    )
    import_from_buildah(node, name, name)


def import_from_buildah(node, image, name):
    archive = scratch(node) / "image.tar"
    node.run("buildah", "push", "--quiet", image, f"docker-archive:{archive}:{name}")
    node.run("ctr", "--namespace=k8s.io", "images", "import", archive)
    archive.unlink()
