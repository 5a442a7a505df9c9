import json

from tests.support.providers.provider import calls, turn
from tests.system.manual.pages import runs
from tests.system.manual.terminal import Terminal


@runs("cli.md", example="wispgate check --live")
def test_checking_models_live(provider, tmp_path, example):
    model = {"base_url": f"{provider.url}/v1"}
    (tmp_path / "wispgate.yaml").write_text(json.dumps({"models": {"chat": model, "openrouter/*": model}}))
    for _ in range(3):
        provider.will(turn("Hello!"), calls("get_weather", {"city": "Paris"}), turn("37."), turn("83%."))
    every, chosen = Terminal(tmp_path).run(example)
    assert "1 passed, 0 failed, 1 skipped" in every
    assert "2 passed, 0 failed, 0 skipped" in chosen
    assert provider.last["model"] == "qwen/qwen3-max"
