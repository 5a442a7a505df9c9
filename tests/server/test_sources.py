"""Which changes to files count as a changed config."""

import asyncio
import signal
from types import SimpleNamespace

import pytest

from tests.store.patience import until
from wispgate.config import ensure_root_keys
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server.reloading import ConfigFiles, Reloader

FILES = {
    "wispgate.yaml": "include: [parts/first.yaml]",
    "parts/first.yaml": "include: [second.yaml]\npolicies: ${FOLDER}",
    "parts/second.yaml": "models: {one: {provider: mock}}",
    ".env": "FOLDER=rules",
    "rules/strict.yaml": "tiers: {read: deny}",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content + "\n")


def has_changed(sources):
    return sources.read() != sources.loaded


@pytest.fixture
def sources(tmp_path):
    write(tmp_path, FILES)
    sources = ConfigFiles(tmp_path / "wispgate.yaml")
    assert "strict" in sources.load().policies
    return sources


@pytest.mark.parametrize("name", [*FILES, "rules/new.yml"])
def test_a_file_that_an_editor_renames_into_place_counts(sources, tmp_path, name):
    write(tmp_path, {"draft": "# edited"})
    (tmp_path / "draft").replace(tmp_path / name)
    assert has_changed(sources)


@pytest.mark.parametrize("name", FILES)
def test_a_deleted_file_counts(sources, tmp_path, name):
    (tmp_path / name).unlink()
    assert has_changed(sources)


def test_other_files_and_unchanged_contents_do_not_count(sources, tmp_path):
    write(tmp_path, FILES | {"notes.yaml": "", "rules/.strict.yaml": "", "rules/strict.yaml~": ""})
    assert not has_changed(sources)


def test_a_kubernetes_volume_s_symlink_swap_counts(tmp_path):
    for version in ("old", "new"):
        write(tmp_path / f"..{version}", {"wispgate.yaml": f"models: {{{version}: {{provider: mock}}}}"})
    (tmp_path / "..data").symlink_to("..old")
    (tmp_path / "wispgate.yaml").symlink_to("..data/wispgate.yaml")
    sources = ConfigFiles(tmp_path / "wispgate.yaml")
    sources.load()
    (tmp_path / "..data_tmp").symlink_to("..new")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    assert has_changed(sources)
    assert list(sources.load().settings.models) == ["new"]


@pytest.mark.parametrize(
    ("breaking", "mending"),
    [
        ({"wispgate.yaml": "include: [late.yaml]"}, {"late.yaml": "models: {}"}),
        ({".env": "FOLDER=late"}, {"late/strict.yaml": "tiers: {read: deny}"}),
        ({"parts/second.yaml": "models: ["}, FILES),
    ],
)
def test_mending_what_a_refused_config_names_counts(sources, tmp_path, breaking, mending):
    write(tmp_path, breaking)
    with pytest.raises(SetupError):
        sources.load()
    assert not has_changed(sources)
    write(tmp_path, mending)
    assert has_changed(sources)
    sources.load()


@pytest.mark.anyio
async def test_a_file_is_not_loaded_while_it_grows(sources, tmp_path, monkeypatch, request):
    monkeypatch.setattr("wispgate.server.reloading._POLL_SECONDS", 0.001)
    handler = signal.getsignal(signal.SIGHUP)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, handler))
    written, loaded = sources.load(), asyncio.Queue()
    config, _ = ensure_root_keys(written)
    lines, read = (
        ["models:", "  a: {provider: mock}", "  b: {provider: mock}", "  c: {provider: mock}"],
        sources.read,
    )
    (tmp_path / "parts/second.yaml").write_text("")

    def read_as_a_line_is_added():
        with (tmp_path / "parts/second.yaml").open("a") as file:
            file.write(lines.pop(0) + "\n" if lines else "")
        return read()

    monkeypatch.setattr(sources, "read", read_as_a_line_is_added)
    errors = []
    target = SimpleNamespace(config=config, reload=loaded.put, record_reload=errors.append)
    async with Reloader(sources, written, config).watching(target, Secrets([])):
        await until(lambda: errors)
    assert errors == [None]
    assert list(loaded.get_nowait().settings.models) == ["a", "b", "c"]
