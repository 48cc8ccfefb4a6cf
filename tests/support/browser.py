"""Headless Chromium from PATH, with an empty environment and a new home."""

import contextlib
import json
import re
import shutil
import tempfile

from playwright.sync_api import expect, sync_playwright

from tests.support.sockets import wait_for


@contextlib.contextmanager
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    program = next(filter(None, found), None)
    assert program, "these tests need Chromium on PATH"
    with (
        tempfile.TemporaryDirectory() as home,
        sync_playwright() as playwright,
        contextlib.closing(
            playwright.chromium.launch(executable_path=program, env={"HOME": home})
        ) as chromium,
    ):
        yield chromium


def inspector_address(client):
    return wait_for(lambda: re.search(r"http://\S+#token=[\w-]+", client.log()))[0]


def open_request(page, client):
    """Opens the proxy's newest request, once that has ended."""
    page.goto(inspector_address(client))
    row = page.locator("#requests button").first
    expect(row).not_to_contain_text("Running")
    row.click()
    expect(page.locator(".after")).to_be_visible()


def shown_bytes(page, title):
    return page.locator("details", has_text=title).locator("pre").text_content().encode()


def shown_deltas(page, side, kind="content"):
    return page.locator(f".{side} .is-{kind} .delta:not(.blank)").all_text_contents()


def deltas_in(body):
    """The content in a reply's bytes, as SSE or as Ollama's lines."""
    texts = []
    for line in body.decode().split("\n"):
        if not line.removeprefix("data: ").startswith("{"):
            continue
        value = json.loads(line.removeprefix("data: "))
        for choice in value.get("choices", [value]):
            texts.append((choice.get("delta") or choice.get("message") or {}).get("content"))
    return list(filter(None, texts))


def tap(server, replies):
    """A script for an upstream that passes each request to `server`, and keeps the replies."""

    def script(asked):
        reply = server.request(asked.command, asked.path, asked.body)
        if "/chat" in asked.path:
            replies.append(reply.body)
        names = [name for name in ("content-type", "server") if name in reply.headers]
        asked.answer(reply.body, reply.status, {name: reply.headers[name] for name in names})

    return script


def assert_page_matches_wire(page, reply, response):
    assert shown_bytes(page, "What the server sent, byte") == reply
    assert shown_bytes(page, "What the client got, byte") == response
    assert shown_deltas(page, "before") == deltas_in(reply)
    assert shown_deltas(page, "after") == deltas_in(response)
