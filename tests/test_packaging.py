"""A wheel, and an install from a git URL, each run the demo from another folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[1]
# The build backend and every dependency are at hand, so nothing is fetched.
OFFLINE = [
    "--quiet",
    "--no-deps",
    "--no-build-isolation",
    "--no-index",
    "--disable-pip-version-check",
]


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def repository(folder):
    """The files that a clone would have: what .gitignore hides is not committed."""
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*git, *words)
    return folder


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(
    "source", [wheel, lambda folder: f"git+{repository(folder).as_uri()}"], ids=["wheel", "git"]
)
def test_an_installed_copy_runs_the_demo(tmp_path, source):
    installed = tmp_path / "installed"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--target",
        installed,
        source(tmp_path / "source"),
    )
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = f"import keelwatch; assert keelwatch.__file__.startswith({str(installed)!r})"
    run(sys.executable, "-c", where, **elsewhere)

    command = [installed / "bin/keelwatch", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **elsewhere) as demo:
        try:
            link = next(
                found[0] for line in demo.stdout if (found := re.search(r"http\S+code=\S+", line))
            )
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
                board = browser.get(link)
                assets = re.findall(r'"(/ui/assets/[^"]+)"', board.text)
                assert assets
                assert all(browser.get(board.url.join(asset)).is_success for asset in assets)
                assert browser.get(board.url.join("/v1/rules")).json()["items"]
        finally:
            demo.terminate()
            demo.communicate()
    assert demo.returncode == 0
