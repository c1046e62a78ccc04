"""Writing a new plugin package. `templates/` has a working component of each kind."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from desc3d import registry
from desc3d.errors import InputError, nearest_names

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_NAME = 40

_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "desc3d-{name}"
version = "0.1.0"
description = "The {kind} {name}, for desc3d."
readme = "README.md"
requires-python = ">=3.14"
dependencies = ["desc3d"]

[project.entry-points.desc3d]
{package} = "{package}"
"""
_HOOK = '''\
"""What this package offers. It imports no torch, so that `desc plugins` stays quick."""

from pathlib import Path

from desc3d.registry import Entry, hookimpl, read_catalogue


@hookimpl
def desc3d_entries() -> list[Entry]:
    return read_catalogue(Path(__file__).with_name("registry.toml"))
'''
_CATALOGUE = """\
# One [kind.name] table for each component or preset. A preset may add weights = "model.safetensors".

[{kind}.{name}]
target = "{target}"
summary = "Say here what {name} does"
"""
_TEST = """\
from desc3d.testing import check


def test_it_does_what_it_declares():
    check("{name}")
"""
_README = """\
# desc3d-{name}

The {kind} `{name}`, for desc3d. It is in `{package}/{file}`.

```sh
pip install --editable .
desc plugins {name}
desc plugins check {name}   # or: pytest
```
"""


def write_package(name: str, kind: str, folder: Path | None = None) -> Path:
    """Make `folder`, by default `desc3d-<name>`, whole or not at all, and return it."""
    if kind not in registry.KINDS:
        raise InputError(f"'{kind}' is not a kind of plugin. {nearest_names(kind, registry.KINDS)}")
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise InputError(
            f"A name is up to {_LONGEST_NAME} lower-case letters, digits and '-', from a letter: {name!r}."
        )
    package = f"desc3d_{name.replace('-', '_')}"
    for entry in registry.entries():
        if entry.name == name or str(entry.target).startswith(f"{package}."):
            raise InputError(f"The name '{name}' is taken by {entry.origin}.")
    folder = folder or Path(f"desc3d-{name}")
    if folder.exists():
        raise InputError(f"{folder} already exists. Choose another folder with --out.")
    if not folder.parent.is_dir():
        raise InputError(f"Cannot make {folder}: the folder {folder.parent} does not exist.")

    file, title = f"{kind}.{'yaml' if kind == 'preset' else 'py'}", re.sub("[-_]", "", f"{name}-{kind}".title())
    words = {"name": name, "kind": kind, "package": package, "file": file}
    words["target"] = file if kind == "preset" else f"{package}.{kind}:{title}"
    contents = {
        "pyproject.toml": _PROJECT.format(**words),
        "README.md": _README.format(**words),
        f"{package}/__init__.py": _HOOK,
        f"{package}/registry.toml": _CATALOGUE.format(**words) + f'suffixes = [".{name}"]\n' * (kind == "format"),
        f"{package}/{file}": (_TEMPLATES / file).read_text(encoding="utf-8").replace("Template", title),
        f"tests/test_{package}.py": _TEST.format(**words),
    }
    with TemporaryDirectory(dir=folder.parent, prefix=".") as beside:
        draft = Path(beside) / "package"
        for path, text in contents.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_text(text, encoding="utf-8")
        draft.rename(folder)
    return folder
