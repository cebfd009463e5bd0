"""What must hold for the YAML reader on any input. The property tests and the fuzzer share it."""

import json

from controller.kube.yaml_files import Budget, YamlError, parse_values

SEEDS = [
    b"a: &a {b: [1, 0x1f, 1e3, ~, y], 'c': \"\\u00e9\"}\nd:\n  <<: *a\n  e: |\n    text\n---\n- !!str 1\n",
    b'{"a": [1.5, null, true, "\\ud83d\\ude00"]}\n{"b": {}}',
]
TOKENS = [
    *"{}[]:,-?&*!|>#'\"\n\t 0.e_",
    *("a: ", "- ", "\n---\n", "&a ", "*a ", "<<: ", "!!int ", "!!binary ", "!!map ", "\\ud800"),
    *("NaN", "1e999", "9" * 30, "\r\n", "\ufeff", "\x85", "é"),
]


def read(content, mebibytes=1):
    return parse_values(content, "f", Budget("files", mebibytes))


def check_any_input(content):
    """It is refused in one line, or gives JSON values that were paid for and that read back the same."""
    budget = Budget("files", 1)
    bytes_before, values_before = budget.bytes, budget.values
    try:
        documents = parse_values(content, "f", budget)
    except YamlError as error:
        assert str(error).isprintable()
        return
    assert bytes_before - budget.bytes >= len(content)
    assert values_before - budget.values >= sum(map(count_values, documents))
    for document in documents:
        text = json.dumps(document, allow_nan=False, ensure_ascii=False)
        assert not isinstance(document, dict) or read(text.encode(), mebibytes=16) == [document]


def count_values(value):
    if isinstance(value, dict):
        return 1 + sum(1 + count_values(inner) for inner in value.values())
    return 1 + sum(map(count_values, value)) if isinstance(value, list) else 1
