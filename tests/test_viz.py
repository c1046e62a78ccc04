"""The report works in a real browser, and the pictures show something."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

import desc3d
from conftest import write_ply, write_scene

HOSTILE = "<img src=x onerror=alert(1)> & {{7}} \"'"
# The share of a canvas that is drawn, how many colours it has, and a digest.
LOOK = """(id) => {
  const canvas = document.getElementById(id);
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const digest = pixels.reduce((a, b) => (31 * a + b) >>> 0);
  return [pixels.filter(Boolean).length / pixels.length, new Set(pixels).size, digest];
}"""


@contextmanager
def opened(path):
    """The page, which must raise no error, open no dialog and ask for nothing but itself."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        for kind in "pageerror", "dialog", "request":
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())

        def look(canvas):
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            return page.evaluate(LOOK, canvas)

        yield page, look
        assert events == [path.as_uri()]


def test_a_pairs_report_draws_and_turns(desc, tmp_path, room):
    paths = [
        write_ply(tmp_path / name, points + 4e6) for name, points in ((f"{HOSTILE}.ply", room[0]), ("b.ply", room[1]))
    ]
    result = desc("register", *paths, "--report", "report.html", "--json")
    assert result.returncode == 0 and str(tmp_path) not in (tmp_path / "report.html").read_text()
    with opened(tmp_path / "report.html") as (page, look):
        assert page.inner_text("h1") == "Aligned" and page.locator("b").first.inner_text() == f"{HOSTILE}.ply"
        assert 0.0005 < float(page.locator("dt:text('median residual') + dd").inner_text()) < 0.01
        np.testing.assert_allclose(np.loadtxt(page.inner_text("pre").splitlines())[:3, :3], room[2][:3, :3], atol=0.02)
        looks = {canvas: look(canvas) for canvas in ("before", "after", "residuals", "matches")}
        assert all(share > 0.05 and colours > 50 for share, colours, _ in looks.values())
        assert len({digest for *_, digest in looks.values()}) == 4
        page.drag_and_drop("#before", "#after")
        assert look("residuals") != looks["residuals"]
        page.dblclick("#after")
        assert look("residuals") == looks["residuals"]


def test_the_report_of_many_has_their_graph_and_names_those_left_out(tmp_path, tour):
    clouds = [desc3d.Cloud(points, f"</script>{HOSTILE}{number}") for number, points in enumerate(tour[0][:3])]
    result = desc3d.register_many([*clouds, desc3d.Cloud(np.empty((0, 3)), HOSTILE)])
    desc3d.report(tmp_path / "report.html", result)
    with opened(tmp_path / "report.html") as (page, look):
        assert page.inner_text("h1") == "Aligned 3 of 4 scans"
        assert (page.locator("#graph circle").count(), page.locator("#graph line").count()) == (3, 3)
        assert f"There are no points in {HOSTILE}" in page.inner_text("#scans") and not page.locator("img").count()
        whole = look("after")
        page.uncheck("[data-scan='0']")
        assert 0.05 < look("after")[0] < whole[0]


@pytest.mark.parametrize(
    "options", ["keypoints", "descriptors --count 500", "views", "reconstruction", "reconstruction --pipeline ukpgan"]
)
def test_each_picture_is_drawn(desc, tmp_path, room, options):
    kind, *rest = options.split()
    assert desc("draw", kind, write_ply(tmp_path / "scan.ply", room[0][::6]), *rest).stdout == f"scan-{kind}.png\n"
    pixels = imread(tmp_path / f"scan-{kind}.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.2).sum() > 500  # in colour: the keypoints, viewpoints or rebuilt points


@pytest.mark.parametrize(
    ("kind", "cause"), [("views", "renders no"), ("reconstruction", "no decoder"), ("key", "Choose")]
)
def test_a_picture_that_cannot_be_drawn_says_why(tmp_path, room, kind, cause):
    with pytest.raises(desc3d.InputError, match=cause):
        desc3d.draw(kind, room[0], tmp_path / "a.png", "default")


def test_recall_curves_are_drawn_beside_the_times(desc, tmp_path, room):
    scene = write_scene(tmp_path / "room", [room[0][::4], room[1][::4]], {(1, 0): room[2]})
    options = ["evaluate", "default", "--data", scene, "--keypoints", 300, "--no-poses", "--cache", tmp_path / "cache"]
    assert (
        not desc(*options, "--plot", "a.png").returncode and not desc(*options, "--plot", "b.png", "--curve").returncode
    )
    plain, both = ((np.ptp(imread(tmp_path / name)[..., :3], axis=2) > 0.2).sum() for name in ("a.png", "b.png"))
    assert both > plain + 500
