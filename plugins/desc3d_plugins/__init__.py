"""The built-in components. They reach the core through the same entry point and hook as anyone's."""

from pathlib import Path

from desc3d.registry import Entry, hookimpl, read_catalogue


@hookimpl
def desc3d_entries() -> list[Entry]:
    return read_catalogue(Path(__file__).with_name("registry.toml"))
