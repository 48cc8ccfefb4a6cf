"""Headless Chromium from PATH, with an empty environment and a new home."""

import contextlib
import re
import shutil
import tempfile

from playwright.sync_api import sync_playwright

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
