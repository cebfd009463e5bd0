"""Imports a user's module for `--load`, and finds its controllers and CRDs."""

import importlib
import importlib.util
import sys
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS
from controller.runtime import Controller
from controller.runtime.operator import Operator
from informers import Manifest


def load(source: str) -> list[tuple[str, Operator[Any]]]:
    """Each controller at the top level of a file or module, by name, with the CRD of its kind if that is there too."""
    spec = None
    try:
        if source.endswith(".py") or "/" in source:
            spec = _spec_of_file(Path(source))
            module = _run(spec)
        else:
            spec = _spec_of_module(source)
            module = importlib.import_module(source)
    except click.ClickException:
        raise
    except (Exception, SystemExit) as error:  # the boundary to the user's code
        raise click.ClickException(
            _described(error, spec.origin if spec and spec.origin else source)
        ) from None
    values = list({id(value): value for value in vars(module).values()}.values())
    controllers = [value for value in values if isinstance(value, Controller)]
    if not controllers:
        raise click.ClickException(f"{spec.origin or source} defines no Controller at its top level")
    crds = [v for v in values if isinstance(v, dict) and v.get("kind") == CUSTOM_RESOURCE_DEFINITIONS.kind]
    return [(controller.name, _as_operator(controller, crds)) for controller in controllers]


def _as_operator(controller: Controller[Any], crds: list[Manifest]) -> Operator[Any]:
    return Operator(
        controllers=lambda settings: [controller],
        crds=lambda: [crd for crd in crds if crd["metadata"]["name"] == str(controller.resource)],
        defaults=controller.settings,
        configure=lambda launch: (controller.settings, {}),
    )


def _spec_of_file(path: Path) -> ModuleSpec:
    # The prefix keeps a file called controller.py from hiding the package of that name.
    spec = importlib.util.spec_from_file_location(f"loaded_{path.stem}", path.absolute())
    if spec is None or not path.is_file():
        raise click.ClickException(f"--load: {path} is not a Python file")
    sys.path.append(str(path.absolute().parent))  # for the modules beside it; last, so that it hides nothing
    return spec


def _spec_of_module(name: str) -> ModuleSpec:
    sys.path.append(str(Path.cwd()))
    if (spec := importlib.util.find_spec(name)) is None:
        raise click.ClickException(f"--load: there is no module {name!r}. Give a file's name with its .py")
    return spec


def _run(spec: ModuleSpec) -> ModuleType:
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _described(error: BaseException, origin: str) -> str:
    """The error, with the innermost place in the user's own files."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f"{at.filename}:{at.lineno}" for at in frames if Path(at.filename).parent == Path(origin).parent
    ]
    return f"{places[-1] if places else origin}: {type(error).__name__}: {error}"
