"""The module and its types, as they are served."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TSC = HERE.parent / "node_modules" / ".bin" / "tsc"
MANUAL = HERE.parents[3] / "docs" / "guides" / "browser.md"
IN_SNIPPETS = """
declare const client: import("./wispgate.js").Client, output: HTMLElement, button: HTMLButtonElement;
declare const token: string, mint: () => Promise<string>, agent: any, onConfirm: () => boolean;
"""


@pytest.fixture
def project(gateway, tmp_path):
    for name in ("wispgate.js", "wispgate.d.ts"):
        (tmp_path / name).write_bytes(gateway.get(f"/{name}").raise_for_status().content)
    for name in ("tsconfig.json", "sample.ts"):
        shutil.copy(HERE / name, tmp_path)
    return tmp_path


def faults_in(project):
    checked = subprocess.run([TSC, "--project", project], capture_output=True, text=True, timeout=120)
    assert bool(checked.returncode) == bool(checked.stdout), checked
    return checked.stdout


def test_the_module_a_sample_use_and_the_manuals_snippets_fit_the_types(project):
    pages = MANUAL.read_text() + MANUAL.with_name("connections.md").read_text()
    snippets = re.findall(r"```js\n(.*?)```", pages.replace("https://gateway.example.com/", "./"), re.DOTALL)
    for number, snippet in enumerate(snippets):
        (project / f"snippet{number}.js").write_text(f"{snippet}export {{}};")
    (project / "snippet.d.ts").write_text(IN_SNIPPETS)
    assert snippets
    assert faults_in(project) == ""


def test_a_module_that_strays_from_its_types_is_caught(project):
    module = project / "wispgate.js"
    strays = {
        "async resume()": "async goOn()",
        "reply.finishReason": "reply.finish",
        "  connect: ": "  link: ",
    }
    for declared, stray in strays.items():
        module.write_text(module.read_text().replace(declared, stray))
    faults = faults_in(project)
    assert [name for name in ("'goOn'", "'finish'", "'link'") if name not in faults] == []


def test_it_exports_what_the_types_declare(tab, gateway):
    declared = re.findall(
        r"^export (?:function|class) (\w+)", gateway.get("/wispgate.d.ts").text, re.MULTILINE
    )
    assert tab.page.evaluate("Object.keys(wispgate)") == sorted(declared)


def test_it_is_served_compressed_at_the_size_that_the_manual_gives(gateway):
    served = gateway.http.get("/wispgate.js", headers={"accept-encoding": "gzip"})
    raw, compressed = re.search(r"(\d+) kB.*?(\d+) kB", MANUAL.read_text()).groups()
    assert (len(served.content), served.num_bytes_downloaded) == (
        pytest.approx(int(raw) * 1000, abs=1000),
        pytest.approx(int(compressed) * 1000, abs=1000),
    )
