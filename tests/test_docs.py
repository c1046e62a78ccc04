"""The generated reference is current, the schema fits real specs, and the manual's examples run."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

import desc3d
from conftest import write_ply, write_scene
from desc3d import registry
from desc3d.cli import api_reference
from desc3d.geometry import move
from desc3d.training import loop
from scenes import bracket, on_a_table, pose_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs what a test cannot have follows the comment <!-- not run: why -->.
BLOCK = re.compile(r"(<!-- not run: [^>]+ -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page):
    return [(language, text) for skipped, language, text in BLOCK.findall(page.read_text()) if not skipped]


def test_the_component_reference_is_current(desc):
    current = desc("plugins", "reference").stdout
    assert (ROOT / "docs" / "components.md").read_text() == current, "Run: make docs"


def test_the_api_page_is_current_and_every_call_has_its_arguments_and_an_example():
    assert (ROOT / "docs" / "api.md").read_text() == api_reference.markdown(), "Run: make docs"
    for call in filter(inspect.isfunction, (getattr(desc3d, name) for name in desc3d.__all__)):
        arguments = call.__doc__.partition("Args:")[2].partition("Example:")
        assert arguments[1] and all(name in arguments[0] for name in inspect.signature(call).parameters), call


def test_the_readmes_first_screen_runs_as_typed_in_an_empty_folder(desc):
    (_, commands), (_, script) = blocks(ROOT / "README.md")[:2]
    for command, *arguments in (shlex.split(line, comments=True) for line in commands.splitlines()):
        assert command == "pip" or desc(*arguments).returncode == 0, arguments
    exec(script, {})


def test_the_demo_never_replaces_a_scan(desc, tmp_path):
    (tmp_path / "target.ply").write_text("mine")
    assert "not written" in desc("demo", "--force").stderr
    assert (tmp_path / "target.ply").read_text() == "mine" and not (tmp_path / "source.ply").exists()


def test_the_schema_accepts_real_specs_and_refuses_mistakes(desc):
    schema = json.loads(desc("plugins", "schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    files = [*(ROOT / "plugins").rglob("*.yaml"), *ROOT.glob("examples/*.yaml"), *ROOT.glob("examples/*/*.yaml")]
    for file in files:
        validator.validate(yaml.safe_load(file.read_text()))
        validator.validate(desc3d.compose(file).spec.model_dump(mode="json"))
    for mistake in (
        {"stages": ["flair"]},
        {"stages": ["chamfer"]},
        {"stages": [{"s2cnn": {"chanels": 3}}]},
        {"stages": [{"s2cnn": {"layers": 0}}]},
        {"stages": [], "losses": {"chamfer": {"weight": "much"}}},
        {"stages": [], "train": {"step": 1}},
    ):
        assert not validator.is_valid(mistake), mistake


def test_our_figures_beside_the_papers_are_the_current_ones():
    figures, table = re.compile(r"\d+\.\d"), (ROOT / "docs" / "papers.md").read_text().split("## ")[1]
    ours = {
        figure for row in table.splitlines() if row.startswith("|") for figure in figures.findall(row.split("|")[4])
    }
    assert ours and ours <= set(figures.findall((ROOT / "docs" / "results.md").read_text()))


def test_the_readmes_figures_are_the_current_ones():
    figures, section = re.compile(r"\d+\.\d+"), (ROOT / "README.md").read_text().split("## Figures")[1].split("## ")[0]
    assert set() < set(figures.findall(section)) <= set(figures.findall((ROOT / "docs" / "results.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, desc, tmp_path, room, monkeypatch, request):
    """On small simulated scans, with each training cut to one small step."""
    request.addfinalizer(registry._catalogue.cache_clear)
    source, target = room[0][::4], room[1][::4]
    np.savetxt(tmp_path / "matches.txt", np.c_[source[::100], move(source[::100], room[2])])
    for name, points in {"source": source, "target": target, "a": source, "b": target, "scan": source}.items():
        if page.name != "tutorial.md":  # it starts from the demo's
            write_ply(tmp_path / f"{name}.ply", points)
    for folder in "scans", "3dmatch/room":
        write_scene(tmp_path / folder, [source[::3], target[::3]], {(1, 0): room[2]})
    for number, points in enumerate([source, target]):
        write_ply(tmp_path / "keyframes" / f"{number}.ply", points)
    np.savetxt(tmp_path / "keyframes" / "poses.txt", [room[2][:3].ravel(), np.eye(4)[:3].ravel()])
    write_ply(tmp_path / "model.ply", bracket().sample(3000, np.random.default_rng(0)))
    write_ply(
        tmp_path / "scene.ply", on_a_table([(bracket(), pose_of(shift=(0, 0, 0.1)))], pose_of((180, 0, 0), (1, 0, 6)))
    )
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "spec.yaml").write_text("stages: [points, pointnet]\nradius: auto")
    with_settings = loop.with_settings
    monkeypatch.setattr(loop, "with_settings", lambda a, b, c, d: with_settings(a, b, c | {"steps": 1, "batch": 2}, d))
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)

    names = {"__name__": "example"}
    for language, text in blocks(page):
        if language == "python":
            exec(text.replace("range(500)", "range(2)"), names)
        elif language == "yaml":
            desc3d.compose(yaml.safe_load(text))
        elif language == "sh":
            for command, *arguments in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
                assert command in ("desc", "pip", "make"), command
                if command == "desc":
                    result = desc(*(arguments[:-2] if ">" in arguments else arguments))
                    # A model trained for one step may find no pose that it trusts.
                    untrusted = result.returncode == 1 and "--pipeline" in arguments
                    assert result.returncode == 0 or untrusted, (arguments, result.stderr)
