"""The report works in a real browser, on paper and under a finger."""

import re
import shutil
import unicodedata
import zlib
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.spatial.distance import pdist

import desc3d
from conftest import write_ply
from desc3d.geometry import inverse, make_pose, move, random_rotation
from desc3d.interfaces import Status
from desc3d.registration.multiway.assembly import Assembly, Connection, Placement
from desc3d.registration.pose_files import as_matrix
from desc3d.viz.graph_layout import graph_layout

HOSTILE = "<img src=x onerror=alert(1)> & {{7}} \"'"
# The share of a canvas that is drawn, how many colours it has, and a digest.
LOOK = """(id) => {
  const canvas = document.getElementById(id);
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const digest = pixels.reduce((a, b) => (31 * a + b) >>> 0);
  return [pixels.filter(Boolean).length / pixels.length, new Set(pixels).size, digest];
}"""
# Where the drawn pixels of "After" lie on the screen: left, top, right and bottom.
BOUNDS = """() => {
  const canvas = document.getElementById("after"), box = canvas.getBoundingClientRect();
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const drawn = [...pixels.keys()].filter((at) => pixels[at]), scale = box.width / canvas.width;
  const places = drawn.map((at) => [box.x + scale * (at % canvas.width), box.y + scale * (at / canvas.width)]);
  return [Math.min, Math.max].flatMap((pick) => [0, 1].map((k) => pick(...places.map((place) => place[k]))));
}"""
BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
  for (let node; (node = walker.nextNode()); ) {
    for (const word of node.parentElement.closest("script") ? [] : node.data.matchAll(/[A-Za-z0-9]+/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    @contextmanager
    def open_page(path, **options):
        """The page, which must raise no error, open no dialog and ask for nothing but itself."""
        page, events = browser.new_page(**options), []
        for kind in "pageerror", "dialog", "request":
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())

        def look(canvas):
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            return page.evaluate(LOOK, canvas)

        yield page, look
        page.close()
        assert set(events) - {"about:blank"} == {path.as_uri()}

    return open_page


@pytest.fixture(scope="module")
def project(tour, tmp_path_factory):
    """Fifteen scans, of which 3 is the reference in map coordinates, 7 is the worst and 14 hangs by one edge. A
    sixteenth is huge, far away and left out. With the path of their report."""
    rng, to_map = np.random.default_rng(0), make_pose(None, np.array([5e5, 4e6, 100]))
    poses = [np.eye(4) if n == 3 else to_map @ make_pose(random_rotation(rng)) for n in range(15)]
    clouds = [move(tour[0][n % 5][n::40], inverse(poses[n]) @ to_map @ tour[1][n % 5]) for n in range(15)]
    scans = [
        Placement(f"site.e57 station {n}", pose, 0.99, group=0, uncertainty={3: 0, 7: 0.006}.get(n, 0.002))
        for n, pose in enumerate(poses)
    ]
    scans.append(Placement("outlier.ply", reason="outlier.ply does not connect to any other scan.", group=1))
    pairs = [pair for pair in combinations(range(14), 2) if pair[1] - pair[0] < 5] + [(13, 14)]
    edges = [Connection(b, a, True, a % 2 or None, 0.5, 0.001, 0.009 if b - 1 == a == 7 else 0.003) for a, b in pairs]
    edges += [Connection(12, 0, False, 0.8, 0.2, 1.5), Connection(15, 2, False, 0.7, 0.2, None)]
    result = Assembly(scans, edges, 3, 0.5, [*clouds, rng.normal(9000, 500, (500, 3))], "metre", "No scan moved.")
    desc3d.report(path := tmp_path_factory.mktemp("project") / "report.html", result, tolerance=0.008)
    return result, path


@pytest.fixture(scope="module")
def pair(room):
    """A result at the true pose, and its clouds."""
    clouds = room[0][::20], room[1][::20]
    matched = np.stack([clouds[0][:50], move(clouds[0][:50], room[2])], 1)
    result = desc3d.Registration(room[2], 0.99, 0.5, "", 50, 50, 0.33, matched, "aligned", "metre")
    return replace(result, rmse=0.004, p95=0.008, uncertainty=0.001), clouds


@pytest.fixture(scope="module")
def rod(tmp_path_factory):
    """The report of a thin rod, whose ends can be found in a picture."""
    points = np.linspace([0, 0, 0], [1, 1, 1], 2000) + np.random.default_rng(0).normal(0, 0.001, (2000, 3))
    result = desc3d.Registration(np.eye(4), 1.0, 0.05, status="aligned")
    desc3d.report(path := tmp_path_factory.mktemp("rod") / "report.html", result, [points, points])
    return path


def figures(page):
    blocks = (
        text.replace("\N{NO-BREAK SPACE}", " ").split("\n") for text in page.locator("dl > div").all_inner_texts()
    )
    return {name: rest for name, *rest in blocks}


def ticked(page):
    return page.eval_on_selector_all("[data-scan]:checked", "(boxes) => boxes.map((box) => +box.dataset.scan)")


def bounds(page, look):
    look("after")
    return np.array(page.evaluate(BOUNDS))


def pdf_pages(pdf):
    """Each page's text without white space, and its number of images, from a PDF as Chromium writes them."""
    objects = dict(re.findall(rb"(\d+) 0 obj\n(.*?)\nendobj", pdf, re.DOTALL))

    def stream(owner, key):
        body = objects[re.search(rb"/%b (\d+) 0 R" % key, owner)[1]]
        return zlib.decompressobj().decompress(body.partition(b"stream\n")[2]).decode()

    def letters(font):
        table, found = stream(font, b"ToUnicode").partition("endcodespacerange")[2], {}
        for first, last, letter in re.findall(r"^<(\w+)> (?:<(\w+)> )?<(\w+)>$", table, re.MULTILINE):
            for step in range(int(last or first, 16) - int(first, 16) + 1):
                code = f"{int(first, 16) + step:0{len(first)}X}"
                found[code] = bytes.fromhex(f"{int(letter, 16) + step:0{len(letter)}X}").decode("utf-16-be")
        return found

    for page in (body for body in objects.values() if body.startswith(b"<</Type /Page\n")):
        fonts = {name.decode(): letters(objects[n]) for name, n in re.findall(rb"/(F\d+) (\d+) 0 R", page)}
        contents, text = stream(page, b"Contents"), ""
        for name, codes in re.findall(r"/(F\d+) [\d.]+ Tf|<([0-9A-F]+)> Tj", contents):
            if name:
                font = fonts[name]
            text += "".join(font.get(code, "") for code in re.findall("." * len(next(iter(font))), codes))
        yield "".join(unicodedata.normalize("NFKC", text).split()), contents.count(" Do\n")


def test_a_pairs_report_draws_and_turns(desc, opened, tmp_path, room):
    paths = [
        write_ply(tmp_path / name, points + 4e6) for name, points in ((f"{HOSTILE}.ply", room[0]), ("b.ply", room[1]))
    ]
    result = desc("register", *paths, "--report", "report.html", "--json")
    assert result.returncode == 0 and str(tmp_path) not in (tmp_path / "report.html").read_text()
    with opened(tmp_path / "report.html") as (page, look):
        assert page.inner_text("h1") == "Aligned" and page.locator("b").first.inner_text() == f"{HOSTILE}.ply"
        assert 0.0005 < float(figures(page)["RMSE"][0].removesuffix(" units")) < 0.02
        np.testing.assert_allclose(
            np.loadtxt(page.inner_text(".transform pre").splitlines())[:3, :3], room[2][:3, :3], atol=0.02
        )
        looks = {canvas: look(canvas) for canvas in ("before", "after", "residuals", "matches")}
        assert all(share > 0.05 and colours > 50 for share, colours, _ in looks.values())
        assert len({digest for *_, digest in looks.values()}) == 4
        page.drag_and_drop("#before", "#after")
        assert look("residuals") != looks["residuals"]
        page.dblclick("#after")
        assert look("residuals") == looks["residuals"]


def test_the_report_of_many_has_their_graph_and_names_those_left_out(opened, tmp_path, tour):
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


def test_a_project_opens_with_its_figures_and_its_weak_links(opened, project):
    with opened(project[1]) as (page, look):
        assert figures(page) == {
            "scans aligned": ["15 of 16", "fail"],
            "worst edge RMSE": ["9 mm", "fail"],
            "median edge RMSE": ["3 mm", "pass"],
            "worst station uncertainty": ["6 mm", "pass"],
        }
        assert page.inner_text("#verdict").startswith("Fail") and "No scan moved" in page.inner_text("#note")
        rows = [row.split("\t") for row in page.locator("#edges tbody tr").all_inner_texts()]
        weak = [(row[0], row[-1]) for row in rows if row[-1]]
        assert weak == [("7 and 8", "high RMSE, over tolerance"), ("13 and 14", "in no loop")]
        assert rows[0][0] == "7 and 8" and not re.search("[\N{EN DASH}]|None", page.inner_text("body"))
        assert (page.locator("#graph .weak").count(), page.locator("#graph .rejected").count()) == (2, 1)
        assert look("before")[0] > 0.03


def test_one_click_shows_a_scan_with_its_neighbours_and_back_undoes_it(opened, project):
    with opened(project[1]) as (page, look):
        whole = look("after")
        page.click("#attention li:has-text('Worst scan') a")
        assert ticked(page) == list(range(3, 12)) and look("after") != whole
        assert 0 < page.locator("#after").bounding_box()["y"] < 300
        page.go_back()
        assert look("after") == whole and len(ticked(page)) == 16
        page.click("#attention li:has-text('Left out') a")
        assert ticked(page) == [2, 14, 15] and "only Before" in page.inner_text("#showing")
        page.uncheck("[data-scan='2']")
        part = look("after")
        page.goto("about:blank")
        page.go_back()
        assert look("after") == part and ticked(page) == [14, 15]
        page.click("#all")
        assert look("after") == whole


def test_the_pdf_is_complete(opened, project):
    result, path = project
    with opened(path) as (page, _):
        rows = page.locator("tbody tr").all_text_contents()
        pages = list(pdf_pages(page.pdf(format="A4")))
        # Text that is cut off can still be in the file, so nothing may be wider than the paper either.
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 1000})
        assert page.evaluate("[...document.querySelectorAll('html, pre')].every((e) => e.scrollWidth <= e.clientWidth)")
    transforms = [f"{scan.name}{as_matrix(scan.transform)}" for scan in result.scans[:15]]
    assert len(rows) == 16 + len(result.connections)
    for whole in [*transforms, *rows, "Pose graph 0 1 2 3", "Edges, worst first Misfit"]:
        assert any("".join(whole.split()) in text for text, _ in pages), whole
    views = [len(re.findall("Before|After|Residuals", text)) for text, _ in pages]
    assert views == [images for _, images in pages] and sum(views) == 3


@pytest.mark.parametrize("plan", [np.zeros((30, 2)), np.c_[np.arange(300), np.zeros(300)]])
def test_no_node_hides_another(plan):
    layout = graph_layout(dict(enumerate(plan)))
    places = np.array(list(layout.nodes.values()))
    assert pdist(places).min() > 29 and places.min() > 15 and (places < [layout.width - 15, layout.height - 15]).all()


def test_the_wheel_scrolls_the_page_or_zooms_about_the_pointer(opened, rod):
    with opened(rod) as (page, look):
        first = bounds(page, look)
        end, length = (first[0] + 1, first[1::2].mean()), first[2] - first[0]
        page.mouse.click(*end)
        page.mouse.wheel(0, 100)
        notch = bounds(page, look)
        assert notch[0] == pytest.approx(first[0], abs=2) and 0.7 < (notch[2] - notch[0]) / length < 0.9
        for _ in range(20):  # a trackpad covers the same distance in small steps
            page.mouse.wheel(0, -5)
        np.testing.assert_allclose(bounds(page, look), first, atol=2)
        page.mouse.move(5, 5)
        page.mouse.move(*end)
        before = look("after")
        page.mouse.wheel(0, 100)
        page.wait_for_function("() => scrollY > 0")
        assert look("after") == before


def test_a_view_turns_about_the_pointer_and_follows_the_keys(opened, rod):
    with opened(rod) as (page, look):
        first, picture = bounds(page, look), look("after")
        x, y = first[0] + 1, first[1::2].mean()
        for _ in range(2):  # the second time, the end is not at the depth of the middle
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x + 80, y)
            page.mouse.up()
            assert bounds(page, look)[0] == pytest.approx(first[0], abs=3)
        assert bounds(page, look)[2] < first[2] - 200
        for key in "ArrowLeft", "Shift+ArrowDown", "+", "-":
            page.keyboard.press("0")
            assert look("after") == picture
            page.keyboard.press(key)
            assert look("after") != picture, key


def test_fingers_pinch_turn_and_scroll(opened, rod):
    with opened(rod, **PHONE) as (page, look):
        session = page.context.new_cdp_session(page)

        def swipe(starts, ends):
            for step, places in enumerate(np.linspace(starts, ends, 6).tolist()):
                touches = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
                kind = "touchMove" if step else "touchStart"
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            return bounds(page, look)

        page.locator("#after").scroll_into_view_if_needed()
        first, scrolled = bounds(page, look), page.evaluate("scrollY")
        x, y = first[::2].mean(), first[1::2].mean()
        pinched = swipe([(x, y - 80), (x, y + 80)], [(x, y - 40), (x, y + 40)])
        assert (pinched[2] - pinched[0]) / (first[2] - first[0]) == pytest.approx(0.5, abs=0.03)
        turned = swipe([(x, y)], [(x + 90, y)])
        assert turned[2] - turned[0] < 0.7 * (pinched[2] - pinched[0])
        assert page.evaluate("[scrollY, visualViewport.scale]") == [scrolled, 1]
        picture = look("after")
        swipe([(x, y)], [(x, y - 120)])
        assert page.evaluate("scrollY") > scrolled + 50 and look("after") == picture


def test_a_narrow_screen_breaks_no_word(opened, project):
    with opened(project[1], **PHONE) as (page, _):
        assert page.evaluate(BROKEN_WORDS) == [] and page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(("tolerance", "verdict"), [(0.01, "Pass"), (0.005, "Fail")])
def test_a_pair_is_judged_against_the_tolerance(opened, tmp_path, pair, tolerance, verdict):
    desc3d.report(tmp_path / "a.html", *pair, tolerance=tolerance)
    with opened(tmp_path / "a.html") as (page, _):
        expected = {"RMSE": ["4 mm", "pass"], "95th percentile": ["8 mm", verdict.lower()]}
        assert figures(page) == expected | {"uncertainty": ["1 mm", "pass"]}
        assert page.inner_text("#verdict strong") == verdict


@pytest.mark.parametrize("tolerance", [-1, np.nan, "5 mm"])
def test_a_tolerance_must_be_a_length(tmp_path, pair, tolerance):
    with pytest.raises(desc3d.InputError, match="tolerance"):
        desc3d.report(tmp_path / "a.html", *pair, tolerance=tolerance)


def test_a_failed_pair_says_why_and_distrusts_its_matrix(opened, tmp_path, pair):
    result = replace(pair[0], status="no-overlap", reason=Status.NO_OVERLAP.reason)
    desc3d.report(tmp_path / "a.html", result, pair[1], tolerance=1)
    with opened(tmp_path / "a.html") as (page, _):
        assert re.match(r"Why: No overlap was found.\s+What to try: Check", page.inner_text("#failure"))
        assert not re.search("%|RMSE|Pass|Residuals", page.inner_text("body"))
        assert page.inner_text("pre").startswith("# Untrusted guess")
        np.testing.assert_allclose(np.loadtxt(page.inner_text("pre").splitlines()), result.transform, atol=1e-13)


@pytest.mark.parametrize("kind", ["no pose", "scaled", "held", "2D"])
def test_every_kind_of_pair_is_drawn(opened, tmp_path, pair, kind):
    result, (source, target) = pair
    no_matches = replace(result, matched=np.empty((0, 2, 3)), matches=0, inliers=0)
    scaled = replace(no_matches, transform=result.transform @ np.diag([100, 100, 100, 1]), scale=100)
    result, clouds, words, views = {
        "no pose": (desc3d.Registration(np.eye(4), 0, 0, "too slow; wait"), pair[1], "No pose was found", 1),
        "scaled": (scaled, [source / 100, target], "scale\n100", 3),
        "held": (replace(no_matches, held=1, reason="free to slide"), pair[1], "Free to slide.", 3),
        "2D": (replace(no_matches, transform=np.eye(4)), [target[::2, :2], target[1::2, :2]], "Aligned", 3),
    }[kind]
    desc3d.report(tmp_path / "a.html", result, clouds)
    with opened(tmp_path / "a.html") as (page, look):
        assert words in page.inner_text("body") and not re.search("None|nan|0 of 0", page.inner_text("body"))
        assert page.locator("canvas").count() == views and page.locator("pre").count() == (kind != "no pose")
        assert all(look(canvas)[0] > 0.01 for canvas in ["before", "after", "residuals"][:views])


def test_instances_are_listed_and_one_click_shows_one_in_the_scene(opened, room, tmp_path):
    scene, model = room[0][::10], desc3d.Cloud(room[0][np.linalg.norm(room[0] - room[0][0], axis=1) < 0.4], HOSTILE)
    poses = np.eye(4), make_pose(None, np.array([1.0, 0, 0]))
    instances = [desc3d.Registration(pose, 0.9, 0.2, status="aligned", rmse=0.01, visible=0.6) for pose in poses]
    desc3d.report(path := tmp_path / "found.html", instances, [model, scene])
    with opened(path) as (page, look):
        assert page.inner_text("h1") == "Found 2 instances" and page.locator("#instances td >> text=60%").count() == 2
        whole = look("after")
        page.click("[data-focus='2']")
        assert ticked(page) == [0, 2] and look("after") != whole and whole[0] > 0.005
        assert HOSTILE in page.inner_text("#showing")
    desc3d.report(path, [], [model, scene], replace=True)
    with opened(path) as (page, look):
        assert page.inner_text("h1") == "Found no instance" and look("after")[0] > 0.005
