import contextlib
import gc
import logging
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from proxy.serving.server import listening
from proxy.serving.telemetry.log import LogLine
from tests.support.sockets import (
    Upstream,
    in_thread,
    plain_proxy_in_thread,
    proxy_in_thread,
    proxy_process,
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=15)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=5000)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "serve" in item.fixturenames:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # else each collection walks the SDK's thousands of classes


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch, request):
    if not request.node.get_closest_marker("real"):
        monkeypatch.setattr("proxy.commands.stand_in_wire._TOKEN_SECONDS", 0)
        monkeypatch.setattr("proxy.commands.doctor.rounds._PAUSE_SECONDS", 0)
        monkeypatch.setattr("proxy.commands.doctor.checkup._TIME_TO_DIE_SECONDS", 0.1)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def upstream(stack):
    return lambda script: stack.enter_context(contextlib.closing(Upstream(script)))


@pytest.fixture
def socket_path(stack):
    """pytest's own folders can be longer than a socket's path may be."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory())) / "llama.sock"


@pytest.fixture
def stand_in(stack):
    return lambda make: stack.enter_context(in_thread(listening(make())))[0]


@pytest.fixture
def run_proxy():
    return proxy_in_thread


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("relay") and "run_proxy" in metafunc.fixturenames:
        ways = [proxy_in_thread, pytest.param(plain_proxy_in_thread, marks=pytest.mark.slow)]
        metafunc.parametrize("run_proxy", ways, ids=["shortcuts", "plain"])


@pytest.fixture
def proxy(stack, caplog, run_proxy):
    """Start the proxy for one upstream, with more lines for its table; or for a whole config."""
    caplog.set_level(logging.INFO, "ssefix")

    def start(target, table="", server=""):
        url = getattr(target, "url", target)
        toml = f'[upstreams.main]\nurl = "{url}"\n{table}' if url.startswith("http") else url
        return stack.enter_context(run_proxy(f"{toml}\n[server]\n{server}"))

    return start


@pytest.fixture
def serve(stack, tmp_path):
    def start(*arguments, **more):
        return stack.enter_context(proxy_process(tmp_path / "ssefix.log", *arguments, **more))

    return start


@pytest.fixture
def request_log(caplog):
    def requests():
        lines = [record.msg for record in caplog.records if isinstance(record.msg, LogLine)]
        return [line.fields for line in lines if line.message == "request"]

    return requests


@pytest.fixture(scope="module")
def chromium():
    from tests.support.browser import browser  # most runs need not import Playwright

    with browser() as running:
        yield running
