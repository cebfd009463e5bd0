"""The S3 server on the node's own address, where pods reach it and nothing outside does."""

import json
import sys
import uuid

from tests.e2e.node.components import NODE_IP
from tests.support.s3 import BUCKET, CREDENTIALS, S3Server

SECRET = "store-keys"
_CLIENT = """
import json, sys
from obstore.store import S3Store
bucket, config, verb, path, *content = json.load(sys.stdin)
store = S3Store(bucket, config=config, client_options={"allow_http": True})
result = getattr(store, verb)(path, *map(bytes.fromhex, content))
print(bytes(result.bytes()).hex() if verb == "get" else "")
"""


class NodeS3(S3Server):
    """`kill` and `start` crash it and bring it back, and `paths` lists its objects."""

    def __init__(self, node):
        super().__init__(node.state / f"s3-{uuid.uuid4().hex[:8]}", NODE_IP, 9000, node.inside)
        self._node = node

    def storage(self, namespace, prefix=""):
        """The `storage` of a spec. It puts the Secret with the keys into the namespace."""
        if not any(secret["metadata"]["name"] == SECRET for secret in namespace.list("secrets")):
            namespace.create("secrets", {"metadata": {"name": SECRET}, "stringData": CREDENTIALS})
        return {
            "s3": {
                "bucket": BUCKET,
                "prefix": prefix,
                "endpoint": self.endpoint,
                "credentialsSecretName": SECRET,
            }
        }

    def get(self, path):
        return bytes.fromhex(self._call("get", path))

    def put(self, path, content):
        self._call("put", path, content.hex())

    def delete(self, path):
        self._call("delete", path)

    def _call(self, *arguments):
        config = {name.lower(): value for name, value in CREDENTIALS.items()} | {"endpoint": self.endpoint}
        return self._node.run(sys.executable, "-c", _CLIENT, input=json.dumps([BUCKET, config, *arguments]))
