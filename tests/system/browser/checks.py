"""What every page is held to."""

from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=20_000)

PHONE = {"viewport": {"width": 375, "height": 720}, "is_mobile": True, "has_touch": True}

_AXE = Path(__file__).with_name("node_modules") / "axe-core" / "axe.min.js"


def assert_accessible(page):
    """By axe-core, light and dark. Also that nothing is wider than the window."""
    page.evaluate(_AXE.read_text())
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        violations = page.evaluate("axe.run({preload: false}).then(found => found.violations)")
        assert [(each["id"], node["html"]) for each in violations for node in each["nodes"]] == [], scheme
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
