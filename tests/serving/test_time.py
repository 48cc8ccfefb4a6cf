"""Clients that leave or stall, and upstreams that are silent."""

import asyncio
import contextlib
import gc
import socket
import threading
import time

import pytest

from proxy.serving.routes.context import RequestContext
from tests.support.events import DONE, END, NOON, ROLE, chunk, text
from tests.support.sockets import CHAT, PATIENCE, chat_body, read_until, wait_for
from tests.support.strict_client import Heard

HEARTBEAT = b": keep-alive\n"
LONG_PACING = "rules.split_content.max_lag_ms = 60000"
MOMENTS = {
    "before headers": ("", CHAT, {}),
    "mid-stream": (ROLE + text("No"), CHAT, {}),
    "during pacing": (ROLE + text("No " * 3000), CHAT, {}),
    "unstreamed, before headers": ("", CHAT, {"stream": False}),
    "unstreamed, mid-body": ("{", CHAT, {"stream": False}),
    "another route": ("", "/v1/embeddings", {}),
}


def leave(client, server, moment):
    said, path, members = MOMENTS[moment]
    server.script = lambda asked: (said and asked.write(said), asked.hang())
    before = len(server.requests)
    connection = client.send("POST", path, chat_body(**members))
    wait_for(lambda: len(server.requests) > before)
    if said.startswith("data"):
        with connection.getresponse() as response:
            read_until(response, b"No")
    connection.close()


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_client_that_leaves_closes_the_upstream_request(upstream, proxy, request_log, moment):
    server = upstream("")
    leave(proxy(server, LONG_PACING), server, moment)
    wait_for(lambda: server.closed_by_proxy)
    assert wait_for(request_log)[0]["outcome"] == "client_left"


def test_clients_that_leave_leave_no_task_or_object_behind(upstream, proxy):
    def visits():
        gc.collect()
        return sum(type(each) is RequestContext for each in gc.get_objects())

    client = proxy(server := upstream(NOON), LONG_PACING)
    client.hear()
    tasks = len(asyncio.all_tasks(client.loop))
    for moment in [*MOMENTS] * 10:
        leave(client, server, moment)
    wait_for(lambda: len(server.closed_by_proxy) == 10 * len(MOMENTS))
    wait_for(lambda: len(asyncio.all_tasks(client.loop)) <= tasks and visits() <= 1)


@pytest.mark.parametrize(
    "said", ["", ROLE + text("<thi")], ids=["before headers", "while a rule holds text"]
)
def test_heartbeats_fill_a_silence_and_harm_no_event(upstream, proxy, said):
    heard = threading.Event()
    rest = text("n ice") + END if said else ROLE + text("<thin ice") + END

    def script(asked):
        if said:
            asked.write(said)
        heard.wait(PATIENCE)
        asked.write(rest)

    server = upstream(script)
    heartbeats = "heartbeat_seconds = 0.02\nfirst_heartbeat_seconds = 0.02"
    client = proxy(server, "rules.think_tags = true", heartbeats)
    response = client.open().getresponse()
    body = read_until(response, HEARTBEAT * 3)
    heard.set()
    body += response.read()
    assert Heard(body).content == "<thin ice" and HEARTBEAT + b"\n" not in body


def test_a_slow_error_keeps_its_status_until_the_first_heartbeat(upstream, proxy):
    server = upstream(lambda asked: (time.sleep(0.2), asked.answer({"error": "too long"}, 400)))
    assert proxy(server, server="heartbeat_seconds = 0.01").chat().status == 400
    client = proxy(server, server="heartbeat_seconds = 0\nfirst_heartbeat_seconds = 0.01")
    assert client.chat().status == 400
    assert proxy(server, server="first_heartbeat_seconds = 0.01").chat(stream=False).status == 400


def test_an_error_after_the_first_heartbeat_is_the_last_event(upstream, proxy):
    heard = threading.Event()

    def script(asked):
        heard.wait(PATIENCE)
        asked.answer({"error": "too long"}, 400)

    server = upstream(script)
    response = proxy(server, server="first_heartbeat_seconds = 0.01").open().getresponse()
    body = read_until(response, HEARTBEAT)
    heard.set()
    assert Heard(body + response.read()).error["message"] == "too long"


def test_an_upstream_that_never_answers_is_a_504_that_names_the_setting(upstream, proxy):
    server = upstream(lambda asked: asked.hang())
    response = proxy(server, "idle_timeout_seconds = 0.3").chat()
    assert response.status == 504
    assert "sent nothing for 0.3 s (idle_timeout_seconds)" in response.message
    wait_for(lambda: server.closed_by_proxy)


def test_an_upstream_that_falls_silent_ends_in_an_error_after_the_held_text(upstream, proxy):
    server = upstream(lambda asked: (asked.write(ROLE + text("<thi")), asked.hang()))
    heard = proxy(server, "idle_timeout_seconds = 1\nrules.think_tags = true").hear()
    assert (heard.content, heard.finish, heard.error["code"]) == ("<thi", None, "upstream_timeout")


def test_the_idle_timeout_does_not_limit_a_streams_length(upstream, proxy):
    def steady(asked):
        for piece in (ROLE, *map(text, "x" * 30), END):
            asked.write(piece)
            time.sleep(0.05)

    assert proxy(upstream(steady), "idle_timeout_seconds = 1").hear().content == "x" * 30


def test_a_connection_that_is_never_accepted_names_the_setting(proxy, stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    for _ in range(3):  # with its queue full, the kernel ignores further attempts
        waiting = stack.enter_context(socket.socket())
        waiting.setblocking(False)
        waiting.connect_ex(listener.getsockname())
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    response = proxy(url, "connect_timeout_seconds = 0.1").chat()
    assert response.status == 502
    assert "no connection within 0.1 s (connect_timeout_seconds)" in response.message


class Flood:
    """An answer of 60 MB, which is far more than the kernel's buffers take."""

    EVENTS = 1000

    def __init__(self):
        self.written, self.over = 0, False

    def __call__(self, asked):
        with contextlib.suppress(OSError):
            asked.write(ROLE)
            for self.written in range(1, self.EVENTS + 1):  # noqa: B020
                asked.write(text("x" * 60_000))
            asked.write(END)
        self.over = True

    def is_stuck(self):
        before = self.written
        time.sleep(0.3)
        return self.written == before > 0


@pytest.mark.slow
def test_a_slow_client_slows_the_upstream_and_loses_nothing(upstream, proxy):
    response = proxy(upstream(flood := Flood())).open().getresponse()
    wait_for(flood.is_stuck)
    assert flood.written < Flood.EVENTS / 2
    body = response.read()
    assert body.count(b"x" * 60_000) == Flood.EVENTS and body.endswith(DONE.encode())


def test_a_client_that_reads_nothing_is_dropped(upstream, proxy, caplog):
    flood = Flood()
    client = proxy(upstream(flood), server="stalled_client_seconds = 0.2")
    with contextlib.closing(client.open()):
        wait_for(lambda: flood.over)
    assert flood.written < Flood.EVENTS and "stalled_client_seconds" in caplog.text


@pytest.mark.parametrize("attempt", range(3))
def test_a_client_that_leaves_also_stops_an_upstream_that_never_pauses(upstream, proxy, attempt):
    with contextlib.closing(proxy(upstream(flood := Flood())).open()) as connection:
        read_until(connection.getresponse(), b"xxx")
    wait_for(lambda: flood.over)
    assert flood.written < Flood.EVENTS


def test_a_stream_that_waits_keeps_none_of_its_last_burst(upstream, proxy):
    def kept():
        gc.collect()
        return sum(
            type(each) is dict and each.get("content") == "burst" for each in gc.get_objects()
        )

    # gc sees only dicts with containers.
    burst = ROLE + chunk({"content": "burst", "more": []}) * 100 + text("last")
    client = proxy(upstream(lambda asked: (asked.write(burst), asked.hang())))
    with client.open().getresponse() as response:
        read_until(response, b"last")
        wait_for(lambda: kept() < 10)
