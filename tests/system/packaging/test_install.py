import re
import shutil
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.support.demo import Demo

UV = Path(sys.executable).with_name("uv")
DEMO_WORKED = "Deleted task 2: Call the dentist"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def venv(run, tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    return tmp_path / "venv/bin"


def test_the_wheel_holds_the_whole_package_and_runs_the_demo(run, source, venv, tmp_path):
    # uv builds the sdist, and the wheel from that.
    run(UV, "build", "--python", sys.executable, "--out-dir", "dist", source)
    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    root = source / "proxy"
    assert packed == {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    assert packed >= {
        "wispgate/store/redis/commit.lua",
        "wispgate/store/sqlite/schema.sql",
        "wispgate/config/policies/default.yaml",
        "wispgate/cli/starter/.env.example",
        "wispgate/cli/starter/.gitignore",
    }

    shutil.rmtree(source)
    run(UV, "pip", "install", "--python", venv / "python", wheel)
    assert DEMO_WORKED in run(venv / "wispgate", "demo")
    with Demo(tmp_path, command=venv / "wispgate", PYTHONPATH="") as demo:
        assert_it_serves_the_page(demo)


def assert_it_serves_the_page(demo):
    with httpx.Client(base_url=demo.page, timeout=60) as browser:
        linked = re.findall(r'(?:src|href)="([^"]+)"', browser.get("/").text)
        assert "/static/main.js" in linked
        for url in (*linked, "/static/dom.js", f"{demo.gateway}/wispgate.js"):
            browser.get(url).raise_for_status()
        headers = {"authorization": f"Bearer {browser.post('/token').json()['token']}", "origin": demo.page}
        asked = {"model": "assistant", "messages": [{"role": "user", "content": "What's on my list?"}]}
        reply = browser.post(f"{demo.gateway}/v1/chat/completions", json=asked, headers=headers)
        assert "Repot the fig tree" in reply.text


def test_pip_installs_it_from_a_git_url(run, source, venv):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message", "All of it"]):
        run(*git, *command, cwd=source)
    run(venv / "pip", "install", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert DEMO_WORKED in run(venv / "wispgate", "demo")


def test_pip_installs_it_from_a_folder(run, source, venv):
    run(venv / "pip", "install", ".", cwd=source)
    shutil.rmtree(source)
    assert DEMO_WORKED in run(venv / "wispgate", "demo")


def test_uv_installs_it_as_a_tool(run, source, tmp_path):
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    run(UV, "tool", "install", "--python", sys.executable, ".", cwd=source, **places)
    shutil.rmtree(source)
    assert DEMO_WORKED in run(tmp_path / "bin/wispgate", "demo")


def test_make_demo_sets_itself_up_without_the_development_tools(run, source):
    assert DEMO_WORKED in run("make", "demo", f"PYTHON={sys.executable}", cwd=source)
    assert not (source / ".venv/bin/pytest").exists()


@pytest.mark.parametrize(
    ("flaw", "advice"),
    [
        ("sys.version_info = (3, 10, 0)", "needs Python 3.11 or newer"),
        ("sys.modules['ensurepip'] = None", "apt install python3-venv"),
    ],
)
def test_make_says_what_a_python_lacks(run, source, tmp_path, flaw, advice):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\n{flaw}")
    python = f"PYTHON={sys.executable}"
    assert advice in run("make", "demo", python, cwd=source, status=2, PYTHONPATH=str(tmp_path))
    assert not (source / ".venv").exists()
