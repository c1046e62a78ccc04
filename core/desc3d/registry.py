"""The catalogue of components and presets, gathered from every `desc3d` entry point.

A component's module is imported when it is first used, so listing the catalogue is quick.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, cast

import pluggy

from desc3d.errors import InputError, nearest_names

GROUP = "desc3d"
SCRIPT = "a script"  # the origin of a component that no distribution offers
STAGE_KINDS = ("representation", "encoder", "pooler", "head", "orienter", "decoder")
# A pipeline has exactly one of each of these.
REGISTRATION_KINDS = ("detector", "solver", "refiner", "verifier")
SPEC_KINDS = (*STAGE_KINDS, "loss", *REGISTRATION_KINDS)
COMPONENT_KINDS = (*SPEC_KINDS, "dataset", "importer", "format")
KINDS = (*COMPONENT_KINDS, "preset")

hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


@dataclass(frozen=True)
class Entry:
    """One component or preset.

    `target` is "module:Class" for a component and the path of a YAML spec for a preset, whose model file,
    if it has one, is `weights`; `changes` replace top-level keys of that spec.
    `default` marks the component used when a spec names none of its kind.
    A format's files end in one of its `suffixes`, by default a dot and its name. Those that are also listed as
    `generic` are used for much else, so a dataset takes such files for scans only if it has no others.
    """

    name: str
    kind: str
    target: str | type
    summary: str = ""
    weights: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    default: bool = False
    origin: str = SCRIPT
    suffixes: Sequence[str] = ()
    generic: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise InputError(f"'{self.name}' cannot be written in a shorthand. Use letters, digits, '-' and '_'.")
        if self.kind not in KINDS:
            raise InputError(f"'{self.kind}' is not a kind of plugin. {nearest_names(self.kind, KINDS)}")
        for key, given in ("suffixes", self.suffixes), ("generic", self.generic):
            if not all(re.fullmatch(r"\.\w[\w.-]*", suffix) for suffix in given):
                raise InputError(f"The {key} of '{self.name}' must be a list such as ['.ply'], not {given!r}.")
            object.__setattr__(self, key, tuple(suffix.lower() for suffix in given))
        if self.kind == "format" and not self.suffixes:
            object.__setattr__(self, "suffixes", (f".{self.name.lower()}",))

    def load(self) -> Any:
        """The component's class, or the path of the preset's spec."""
        if not isinstance(self.target, str):
            return self._complete(self.target)
        if self.kind == "preset":
            return Path(self.target)
        module, _, attribute = self.target.partition(":")
        try:
            component = getattr(import_module(module), attribute)
        except (Exception, SystemExit) as error:
            raise InputError(f"'{self.name}' from {self.origin} failed to load: {error!r}") from error
        return self._complete(component)

    def _complete(self, component: Any) -> Any:
        if missing := _missing_methods(component):
            raise InputError(f"'{self.name}' from {self.origin} must implement {' and '.join(missing)}.")
        return component


@cache
def _missing_methods(component: Any) -> list[str]:
    return list(getattr(component, "missing_methods", list)())


class _Hooks:
    @_hookspec
    def desc3d_entries(self) -> Iterable[Entry]:
        """The components and presets that a plugin offers."""
        raise NotImplementedError


@dataclass
class _Catalogue:
    entries: list[Entry] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


@cache
def _catalogue() -> _Catalogue:
    # pluggy's own loader stops at the first broken plugin and silently skips a repeated name.
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    catalogue = _Catalogue()
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.value):
        origin = point.dist.name if point.dist else point.name
        try:
            plugin = point.load()
            others = manager.get_plugins()
            manager.register(plugin, name=point.value)
            offers = manager.subset_hook_caller("desc3d_entries", others)()
            catalogue.entries += [replace(entry, origin=origin) for offer in offers for entry in offer]
        except (Exception, SystemExit) as error:
            catalogue.failures[origin] = repr(error)
    return catalogue


def read_catalogue(path: Path) -> list[Entry]:
    """Entries from a TOML file of `[kind.name]` tables. A preset's paths are relative to the file."""
    found = []
    for kind, tables in tomllib.loads(path.read_text(encoding="utf-8")).items():
        for name, table in tables.items():
            if kind == "preset":
                table |= {key: str(path.parent / table[key]) for key in ("target", "weights") if key in table}
            found.append(Entry(name, kind, **table))
    return found


def entries(*kinds: str) -> list[Entry]:
    """Every entry of the given kinds (all, if none is given), by kind and then by name."""
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(f"'{kind}' is not a kind of plugin. {nearest_names(kind, KINDS)}")
    chosen = [entry for entry in _catalogue().entries if entry.kind in (kinds or KINDS)]
    return sorted(chosen, key=lambda entry: (KINDS.index(entry.kind), entry.name))


def loadable(*kinds: str) -> Iterator[tuple[Entry, Any]]:
    """Those `entries` that load, each with its class. A search among them is not stopped by a broken one."""
    for entry in entries(*kinds):
        with suppress(InputError):
            yield entry, entry.load()


def failures() -> dict[str, str]:
    """The error of each distribution whose plugin could not be loaded."""
    return dict(_catalogue().failures)


def find(name: str, *kinds: str) -> Entry:
    """The one entry with this name, which must be of one of `kinds` if any are given."""
    named = [entry for entry in _catalogue().entries if entry.name == name]
    if len(named) > 1:
        raise InputError(f"'{name}' is offered by {' and by '.join(sorted(e.origin for e in named))}; uninstall one.")
    if not named:
        what = kinds[0] if len(kinds) == 1 else "name"
        broken = "".join(f" The plugin {origin} failed to load: {why}." for origin, why in failures().items())
        raise InputError(f"Unknown {what} '{name}'. {nearest_names(name, (e.name for e in entries(*kinds)))}{broken}")
    if kinds and named[0].kind not in kinds:
        entries(*kinds)  # a mistyped kind is the better thing to report
        choices = f" {nearest_names('', (entry.name for entry in entries(*kinds)))}" if len(kinds) == 1 else ""
        raise InputError(f"'{name}' is of kind {named[0].kind}; this place takes: {', '.join(kinds)}.{choices}")
    return named[0]


def get(kind: str, name: str) -> Any:
    """The class of a component, as in `get("encoder", name)`."""
    return find(name, kind).load()


def default(kind: str) -> Entry:
    """The component used when a spec names none of this kind."""
    marked = [entry for entry in _catalogue().entries if entry.kind == kind and entry.default]
    if len(marked) != 1:
        raise InputError(f"The installed plugins mark {len(marked)} defaults of kind {kind}; name one.")
    return marked[0]


def add(name: str, component: Any) -> None:
    """Register a component class from a script or notebook. Adding a name again replaces it."""
    catalogue = _catalogue()
    if not isinstance(cast(object, component), type) or getattr(component, "kind", None) not in COMPONENT_KINDS:
        raise InputError(f"A component is a subclass of one of the kinds in desc3d.interfaces, not {component!r}.")
    summary = (component.__doc__ or "").strip().partition("\n")[0]
    entry = Entry(name, component.kind, component, summary, suffixes=getattr(component, "suffixes", ()))
    entry.load()
    for taken in catalogue.entries:
        if taken.name == name and taken.origin != entry.origin:
            raise InputError(f"The name '{name}' is taken by {taken.origin}.")
    catalogue.entries = [other for other in catalogue.entries if other.name != name] + [entry]
