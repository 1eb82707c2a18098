"""A real browser for the tests of mlac's pages: Debian's headless Chromium, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Dialog, Page, Route

PATIENCE_MS = 60_000  # which only a failing test waits


@contextmanager
def chromium() -> Iterator["Browser"]:
    """Starting one takes about a second, so the tests of a module share it."""
    api = pytest.importorskip("playwright.sync_api", reason="needs the playwright package, which scripts/test installs")
    program = shutil.which("chromium-headless-shell")
    if not program:
        pytest.skip("needs chromium-headless-shell, which scripts/test installs")
    api.expect.set_options(timeout=PATIENCE_MS)
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def visit(
    browser: "Browser", url: str, size: tuple[int, int] = (1280, 800), scheme: Literal["light", "dark"] = "light"
) -> Iterator["Page"]:
    """Opens a file:// or http:// address with empty storage.

    Fails at the end if a script threw or opened a dialog, or if the page asked for anything from elsewhere.
    """
    faults: list[str] = []

    def is_foreign(wanted: str) -> bool:
        parts = 3 if url.startswith("file:") else 2  # a file is alone, and a server has further paths
        return urlsplit(wanted)[:parts] != urlsplit(url)[:parts]

    def refuse(route: "Route") -> None:
        faults.append(f"it asked for {route.request.url}")
        route.abort()

    def dismiss(dialog: "Dialog") -> None:
        faults.append(f"it opened the dialog {dialog.message}")
        dialog.dismiss()

    with browser.new_context(viewport={"width": size[0], "height": size[1]}, color_scheme=scheme) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.route(is_foreign, refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(f"a script threw {error}"))
        page.on("dialog", dismiss)
        page.goto(url)
        yield page
    assert not faults, f"{url}: {'; '.join(faults)}"
