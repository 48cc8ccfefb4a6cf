import re
import tomllib

import pytest

from proxy.cli import main
from proxy.config.loading import build
from tests.support.sockets import ROOT
from tools import mends_page, rules_page

PAGES = {page.name: page for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def test_the_generated_pages_are_up_to_date():
    assert PAGES["rules.md"].read_text() == rules_page.page(), "run: make docs"
    assert PAGES["mends.md"].read_text() == mends_page.page(), "run: make docs"


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere_and_configs_load(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for toml in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
        assert build(tomllib.loads(toml)).upstreams


def test_the_kubernetes_examples_config_loads():
    toml = re.search(
        r"ssefix.toml: \|\n(.*?)---", (ROOT / "deploy/kubernetes.yaml").read_text(), re.DOTALL
    )[1]
    assert build(tomllib.loads(toml)).server.drain_seconds == 120


@pytest.mark.parametrize("command", ["serve", "doctor", "replay"])
def test_every_flag_and_variable_is_documented(command):
    manual = "".join(page.read_text() for page in PAGES.values())
    names = [
        name
        for option in main.commands[command].params
        for name in (*option.opts, option.envvar)
        if name
    ]
    assert [
        name for name in names if name.startswith(("--", "SSEFIX")) and name not in manual
    ] == []
