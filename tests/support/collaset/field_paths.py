"""What must hold for any `fieldPath` of a webhook's parameter. The property tests and the fuzzer share it."""

import json

from controller.collaset.webhooks.requests import field_text

POD = {
    "metadata": {
        "name": "web-0",
        "labels": {"app": "web", "a.b/c": "d"},
        "annotations": {"note": 'two\nlines, "é"'},
    },
    "spec": {"priority": 0, "hostNetwork": False, "tolerations": [{"key": "k"}]},
    "status": {"podIP": "10.0.0.7"},
}
#: Every path that names something in `POD`, with its text.
KNOWN = {
    "metadata": r'{"annotations":{"note":"two\nlines, \"é\""},"labels":{"a.b/c":"d","app":"web"},"name":"web-0"}',
    "metadata.name": "web-0",
    "metadata.labels": 'a.b/c="d"\napp="web"',
    "metadata.labels.app": "web",
    "metadata.labels['app']": "web",
    "metadata.labels['a.b/c']": "d",
    "metadata.annotations": r'note="two\nlines, \"é\""',
    "metadata.annotations.note": 'two\nlines, "é"',
    "metadata.annotations['note']": 'two\nlines, "é"',
    "spec": '{"hostNetwork":false,"priority":0,"tolerations":[{"key":"k"}]}',
    "spec.priority": "0",
    "spec.hostNetwork": "false",
    "spec.tolerations": '[{"key":"k"}]',
    "status": '{"podIP":"10.0.0.7"}',
    "status.podIP": "10.0.0.7",
}
TOKENS = (
    ".",
    "['",
    "']",
    "[0]",
    "'",
    "\n",
    "metadata",
    "labels",
    "annotations",
    "app",
    "a.b/c",
    "spec",
    "key",
)


def check_any_path(data):
    """A path gives its own field or nothing, so a webhook never gets a field that its rule did not name."""
    path, pod = data.decode(errors="replace"), json.loads(json.dumps(POD))
    assert field_text(pod, path) == KNOWN.get(path, "")
    assert pod == POD
