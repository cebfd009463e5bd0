"""Damaged values for annotations and ConfigMaps."""


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def nested_text(depth):
    return "[" * depth + "]" * depth


DEEP_LIST = '[{"x":' + nested_text(3000) + "}]"
DEEP_MAP = '{"x":' + nested_text(3000) + "}"
DAMAGED = {
    "deep list": DEEP_LIST,
    "deep map": DEEP_MAP,
    "decodable but deep": '{"x":' + nested_text(700) + "}",
    "unclosed": "[" * 3000,
    "null": "null",
    "other shape": '{"metadata":3,"spec":[],"expectedFinalizers":7}',
    "huge number": "9" * 5000,
    "infinite": '{"expectedFinalizers":{"Service/default/gone":"a"},"x":1e999}',
    "half a character": '"\\ud800"',
    "odd digits": "²٣",
    "empty": "",
}
