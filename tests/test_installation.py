"""The package as it is installed, and other people's plugins beside it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from conftest import DESC

ROOT = Path(__file__).parents[1]


def run(*command, path, **options):
    return subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(path)}, capture_output=True, text=True, **options
    )


def test_listing_plugins_and_help_never_import_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    assert "s2cnn" in run(DESC, "plugins", path=tmp_path, check=True).stdout
    assert "register" in run(DESC, "--help", path=tmp_path, check=True).stdout
    assert f"## {run(DESC, '--version', path=tmp_path, check=True).stdout}" in (ROOT / "CHANGELOG.md").read_text()


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    site = tmp_path / "site"
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site
    subprocess.run([*pip, *tmp_path.glob("*.whl")], check=True)
    homes = run(sys.executable, "-c", "import desc3d as a, desc3d_plugins as b; print(a, b)", path=site).stdout
    assert homes.count(str(site)) == 2
    assert run(sys.executable, "-m", "desc3d", "demo", path=site, cwd=tmp_path).returncode == 0
    assert (tmp_path / "demo.png").exists()
    again = run(sys.executable, "-m", "desc3d", "register", "source.ply", "target.ply", path=site, cwd=tmp_path)
    assert again.returncode == 0


def install(site, name, source):
    info = site / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[desc3d]\nbuiltin = {name}\n")
    (site / f"{name}.py").write_text(source)


def test_the_plugin_in_the_docs_works_beside_broken_and_clashing_ones(tmp_path):
    source = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "plugins.md").read_text(), re.DOTALL))
    install(tmp_path, "desc3d_rings", source)
    install(tmp_path, "broken", "import absent")
    install(tmp_path, "quitter", "raise SystemExit(3)")
    install(tmp_path, "lazy", source.replace('"rings", "encoder", "desc3d_rings:', '"lazy", "dataset", "absent:'))
    install(tmp_path, "rival", source.replace('"rings"', '"shot"'))

    listed = run(DESC, "plugins", path=tmp_path, check=True)
    assert re.search(r"encoder +rings +desc3d_rings", listed.stdout)
    assert "broken failed to load" in listed.stderr and "quitter failed to load" in listed.stderr
    assert "offered by desc3d and by rival" in run(DESC, "plugins", "shot", path=tmp_path).stderr
    run(DESC, "compose", "rings+folding", "--train", "--steps", "1", path=tmp_path, cwd=tmp_path, check=True)
    without = subprocess.run([DESC, "compose", tmp_path / "rings+folding.safetensors"], capture_output=True, text=True)
    assert without.returncode == 2 and "install desc3d_rings" in without.stderr


KERNELS = {
    "__init__.py": "",
    "inner.py": "from desc3d.compute import kernel\nfrom .constants import ONE\n@kernel\ndef value(): return 1 * ONE",
    "constants.py": "ONE = 1",
    "outer.py": "from desc3d.compute import kernel\nfrom .inner import value\n@kernel\ndef twice(): return 2 * value()",
}


def test_compiling_is_announced_once_and_redone_when_a_called_kernel_or_an_imported_constant_changes(tmp_path):
    (package := tmp_path / "desc3d_own").mkdir()
    for name, source in KERNELS.items():
        (package / name).write_text(source)
    script = "import logging; logging.basicConfig(level='INFO'); from desc3d_own.outer import twice; print(twice())"

    def call():
        options = {
            "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            "capture_output": True,
            "text": True,
        }
        result = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, **options)
        return result.stdout.strip(), result.stderr.count("Compiling")

    assert [call(), call()] == [("2", 1), ("2", 0)]
    (package / "inner.py").write_text(KERNELS["inner.py"].replace("1", "21"))
    assert call() == ("42", 1)
    (package / "constants.py").write_text("ONE = 10")
    assert [call(), call()] == [("420", 1), ("420", 0)]
