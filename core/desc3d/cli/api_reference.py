"""The page of the Python API, from the public names' docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import desc3d

_SECTION = re.compile(r"^(Args|Attributes|Returns|Example):\n", re.MULTILINE)
_HEADINGS = {"Args": "argument", "Attributes": "attribute"}


def markdown() -> str:
    blocks = ["# Python API", "Generated from the docstrings by `make docs`. Examples follow these imports:"]
    blocks.append("```python\nimport numpy as np\nimport torch\n\nimport desc3d\n```")
    public = {name: getattr(desc3d, name) for name in desc3d.__all__}
    for heading, is_kind in ("Functions", inspect.isfunction), ("Classes", inspect.isclass):
        blocks.append(f"## {heading}")
        for name, value in public.items():
            if is_kind(value):
                blocks += _entry(name, value)
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    """A class is followed by those of its methods that have an example."""
    yield f"### `{name}`"
    if not inspect.isclass(value):
        yield f"`{name}({', '.join(map(_parameter, _parameters(value)))})`"
    introduction, *sections = _SECTION.split(inspect.cleandoc(value.__doc__))
    yield introduction.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield _section(title, textwrap.dedent(body).strip())
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        if not key.startswith("_") and inspect.isfunction(member) and "Example:" in (member.__doc__ or ""):
            yield from _entry(f"{name}.{key}", member)


def _parameters(function: Any) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def _parameter(parameter: inspect.Parameter) -> str:
    return str(parameter.replace(annotation=inspect.Parameter.empty)).replace("'", '"')


def _section(title: str, body: str) -> str:
    if title == "Example":
        return f"```python\n{body}\n```"
    if title == "Returns":
        return f"Returns: {body}"
    rows = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
    lines = (f"| `{key}` | {text.replace('|', '&#124;')} |" for key, _, text in rows)
    return "\n".join([f"| {_HEADINGS[title]} | |", "|---|---|", *lines])


if __name__ == "__main__":
    print(markdown(), end="")
