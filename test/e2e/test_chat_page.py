"""The server's chat page, in a real browser."""

import json
from contextlib import contextmanager

import pytest
from harness.browser import chromium, visit
from harness.server import serve
from harness.texts import EOS, compile_with_text, reciter

KEY = "secret"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It says "Hi" to a message that ends in 1, and never ends after a z."""
    files = {"chat_template.jinja": "{{ messages[-1].content }}"}
    artifact = compile_with_text(reciter([[*b"1Hi", EOS], b"zz"]), tmp_path_factory.mktemp("model"), files)
    with serve(artifact, "--api-key", KEY, "--served-model-name", MARKUP) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def expect(browser):
    return pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page(browser, server, expect):
    with visit(browser, server.url) as opened:
        expect(opened.get_by_role("alert")).to_contain_text("needs its API key")
        opened.get_by_label("API key").fill(KEY)
        opened.keyboard.press("Tab")
        expect(opened.locator("#model")).to_have_text(MARKUP)
        yield opened


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


@contextmanager
def sent(page):
    """The request that the page makes meanwhile. On leaving, its answer has ended."""
    body = {}
    with page.expect_request("**/chat/completions") as request:
        yield body
    body.update(request.value.post_data_json)
    page.get_by_role("button", name="Send").wait_for()


def test_a_conversation(page, expect):
    page.get_by_label("System message").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    with sent(page):
        say(page, f"{MARKUP}\n1")
    with sent(page) as second:
        say(page, "and 1")
    expect(page.locator(".user, .text")).to_have_text([f"{MARKUP}\n1", "Hi", "and 1", "Hi"])
    expect(page.locator(".rate").last).to_contain_text("3 tokens")
    assert [each["content"] for each in second["messages"]] == ["Be brief.", f"{MARKUP}\n1", "Hi", "and 1"]
    assert second["temperature"] == 0

    with sent(page) as again:
        page.get_by_role("button", name="Regenerate").click()
    assert again == second
    page.get_by_role("button", name="New chat").click()
    with sent(page) as fresh:
        say(page, "1")
    assert [each["content"] for each in fresh["messages"]] == ["Be brief.", "1"]
    assert page.locator("img").count() == 0


def test_an_answer_shows_as_it_comes_and_can_be_stopped(page, expect):
    say(page, "z")
    expect(page.locator(".text")).to_contain_text("zzz")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".rate")).to_have_text("stopped")


def test_a_refused_message_goes_back_into_the_field(page, expect):
    page.get_by_label("API key").fill("wrong")
    say(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    expect(page.get_by_label("Message", exact=True)).to_have_value("1")
    assert page.locator("article").count() == 0


def test_reasoning_and_markdown_stay_text(page, expect):
    link = "[a](javascript:alert(1)) ![b](b.png)"
    deltas = [{"reasoning_content": MARKUP}, {"content": f"# {MARKUP}\n**{MARKUP}** {link}\n``"}]
    deltas.append({"content": f"`html\n<script>alert(1)</script>\n\n**x**\n```\n`{MARKUP}`"})
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"error": {"message": MARKUP}}]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route("**/chat/completions", lambda route: route.fulfill(body=stream))
    with sent(page):
        say(page, "1")
    for place in (".reasoning div", ".text h3", ".text strong", ".text p code", "#problem"):
        expect(page.locator(place)).to_have_text(MARKUP)
    assert page.locator("pre").inner_text() == "<script>alert(1)</script>\n\n**x**"
    expect(page.locator(".text")).to_contain_text(link)
    assert page.locator("body img, body script, body a").count() == 0


def test_only_the_page_needs_no_key(server):
    assert "default-src 'none'" in server.ask("/").headers["Content-Security-Policy"]
    server.ask("/", {}).error(401)
    server.ask("/v1/models").error(401)
