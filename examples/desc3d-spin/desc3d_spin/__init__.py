"""Spin images, a loss, and a trained preset that uses both."""

from pathlib import Path

from desc3d.registry import Entry, hookimpl, read_catalogue


@hookimpl
def desc3d_entries() -> list[Entry]:
    return read_catalogue(Path(__file__).with_name("registry.toml"))
