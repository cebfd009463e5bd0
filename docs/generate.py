"""Writes docs/reference/: the library from its source, and each resource from its CRD. Run it with `make manifests`."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from kubestage.cli.registry import all_crds

FOLDER = Path(__file__).resolve().parent / "reference"
_NOTICE = "<!-- Written by `make manifests`. Edit the source, not this page. -->\n\n"
_CONTEXT = "controller.runtime.context."
_LIBRARY = {"kubestage": "kubestage._library", "kubestage.testing": "kubestage.testing"}


class Definition(NamedTuple):
    name: str
    node: ast.AST
    lines: list[str]  # of its module
    module: str

    @property
    def description(self) -> str:
        """Its docstring, or else the comments just above it and beside it."""
        if isinstance(self.node, ast.Module | ast.ClassDef | ast.FunctionDef):
            return ast.get_docstring(self.node) or ""
        assert isinstance(self.node, ast.stmt)
        above = (line.strip() for line in reversed(self.lines[: self.node.lineno - 1]))
        comments = [*reversed([*takewhile(lambda line: line.startswith("#"), above)])]
        comments += re.findall(r"  (# (?!noqa).*)", self.lines[self.node.lineno - 1])
        return " ".join(comment.lstrip("#: ") for comment in comments)


@cache
def _parsed(module: str) -> tuple[ast.Module, list[str]]:
    spec = find_spec(module)
    assert spec and spec.origin, module
    source = Path(spec.origin).read_text(encoding="utf-8")
    return ast.parse(source), source.splitlines()


def _name_of(node: ast.stmt) -> str:
    match node:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return ""


def _definition(module: str, name: str) -> Definition:
    """Follows the imports to where a name is defined."""
    tree, lines = _parsed(module)
    for node in tree.body:
        if _name_of(node) == name:
            return Definition(name, node, lines, module)
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return _definition(str(node.module), name)
    return Definition(name, *_parsed(f"{module}.{name}"), f"{module}.{name}")


def exported(module: str) -> list[Definition]:
    listed = _definition(module, "__all__").node
    assert isinstance(listed, ast.Assign)
    return [_definition(module, name) for name in sorted(ast.literal_eval(listed.value), key=str.lower)]


def _signature(name: str, node: ast.AST) -> str:
    if isinstance(node, ast.FunctionDef):
        returned = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        if "property" in map(ast.unparse, node.decorator_list):
            return name + returned.replace(" ->", ":")
        arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
        return f"{name}({arguments}){returned}"
    return ast.unparse(node) if isinstance(node, ast.AnnAssign) else name


def _members(definition: Definition) -> Iterator[Definition]:
    """Those of a class or a module. The SyncContext also has those of the classes that it is made of."""
    _, node, lines, module = definition
    bases = set(map(ast.unparse, node.bases)) if isinstance(node, ast.ClassDef) else set()
    for line in _parsed(module)[0].body:
        if isinstance(line, ast.ImportFrom) and str(line.module).startswith(_CONTEXT):
            for base in (alias.name for alias in line.names if alias.name in bases):
                yield from _members(_definition(str(line.module), base))
    for member in node.body if isinstance(node, ast.ClassDef | ast.Module) else ():
        yield Definition(_name_of(member), member, lines, module)


def _entry(definition: Definition) -> Iterator[str]:
    name, node, _, _ = definition
    yield f"\n### {name}\n\n"
    if isinstance(node, ast.FunctionDef):
        yield f"`{_signature(name, node)}`\n\n"
    yield f"{definition.description}\n"
    members = {}
    for member in _members(definition):
        shown = name if member.name == "__init__" else member.name
        if shown and not shown.startswith("_"):
            text = " ".join(member.description.split())
            members[member.node] = f"- `{_signature(shown, member.node)}`{text and ': '}{text}\n"
    yield from ("\n", *members.values()) if members else ()


def _library() -> Iterator[str]:
    yield "# The library\n\n"
    yield "Every name that kubestage exports. [The tutorial](../writing-a-controller.md) shows their use.\n"
    for title, module in _LIBRARY.items():
        yield f"\n## {title}\n"
        for definition in exported(module):
            yield from _entry(definition)


def _fields(schema: Mapping[str, Any], path: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        kind = " or ".join(map(json.dumps, field.get("enum", ()))) or field.get("type", "integer or string")
        default = f"`{json.dumps(field['default'])}`" if "default" in field else ""
        default = "required" if name in schema.get("required", ()) else default
        cells = f"`{path}{name}`", kind, default, " ".join(field.get("description", "").split())
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
        yield from _fields(field, f"{path}{name}.")
        yield from _fields(field.get("items", {}), f"{path}{name}[].")


def _resource(crd: Mapping[str, Any]) -> Iterator[str]:
    spec, (version,) = crd["spec"], crd["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    yield f"# {spec['names']['kind']}\n\n{schema['description']} "
    yield f"Its `apiVersion` is `{spec['group']}/{version['name']}`.\n"
    for part in ("spec", "status"):
        if fields := [*_fields(schema["properties"].get(part, {}), "")]:
            yield f"\n## {part}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
            yield from fields


def pages() -> Iterator[tuple[Path, str]]:
    yield FOLDER / "library.md", _NOTICE + "".join(_library())
    for crd in all_crds():
        yield FOLDER / f"{crd['spec']['names']['singular']}.md", _NOTICE + "".join(_resource(crd))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
