"""HTTP itself, on both sides of the proxy."""

import contextlib
import gc
import http.client
import json
import shutil
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from proxy.core.clients.responses.conversation import Conversation
from proxy.core.model.request import ChatRequest
from proxy.serving.http import pool
from tests.support.events import END, NOON, ROLE, text
from tests.support.sockets import CHAT, PATIENCE, chat_body, free_port, read_until, wait_for
from tests.support.strict_client import Heard

BODY = json.dumps(chat_body()).encode()
KEY = "sk-up/stream+KEY0123456789"
REFUSAL = json.dumps({"error": {"message": f"Incorrect key: {KEY}", "code": KEY}})


@pytest.fixture
def connect(stack):
    def connect_to(client):
        return stack.enter_context(socket.create_connection(("127.0.0.1", client.port), PATIENCE))

    return connect_to


def head(*lines, version=b"1.1"):
    request_line = b"POST %b HTTP/%b" % (CHAT.encode(), version)
    return b"\r\n".join([request_line, b"host: localhost", *lines, b"", b""])


def raw(data):
    """An upstream script that sends these bytes, and closes."""
    return lambda asked: (asked.wfile.write(data), asked.cut())


def test_a_request_that_offers_h2c_keeps_its_body(upstream, proxy, connect):
    connection = connect(proxy(server := upstream(NOON)))
    upgrade = (b"connection: Upgrade, HTTP2-Settings", b"upgrade: h2c")
    connection.sendall(head(*upgrade, b"content-length: %d" % len(BODY)) + BODY)
    (response := http.client.HTTPResponse(connection)).begin()
    assert response.read() == NOON.encode()
    assert server.requests[0].body == BODY
    assert server.requests[0].headers["upgrade"] is None


def slowly(asked):
    for part in (ROLE, *map(text, "abcdef"), END):
        asked.write(part)
        time.sleep(0.005)


def test_an_http_10_client_gets_no_chunks(upstream, proxy, connect):
    connection = connect(proxy(upstream(slowly)))
    connection.sendall(head(b"content-length: %d" % len(BODY), version=b"1.0") + BODY)
    assert Heard(connection.makefile("rb").read().partition(b"\r\n\r\n")[2]).content == "abcdef"


def test_a_clients_connection_serves_one_stream_after_another(upstream, proxy):
    with contextlib.closing(proxy(upstream(slowly)).open()) as connection:
        first = connection.getresponse().read()
        connection.request("POST", CHAT, BODY)
        assert connection.getresponse().read() == first == (ROLE + text(*"abcdef") + END).encode()


def test_headers_have_a_cap_that_the_refusal_names(upstream, proxy, connect):
    connection = connect(proxy(upstream(NOON)))
    connection.sendall(head(b"cookie: " + b"x" * 2**17)[:-4])
    assert b"headers exceed 131072 bytes" in connection.makefile("rb").read()


@pytest.mark.parametrize(
    "start",
    [b"", b"POST /v1/ch", head(b"content-length: 99") + b"{"],
    ids=["nothing", "head", "body"],
)
def test_a_client_that_leaves_its_request_unfinished_is_dropped(upstream, proxy, connect, start):
    connection = connect(proxy(upstream(NOON), server="stalled_client_seconds = 0.1"))
    connection.sendall(start)
    assert connection.recv(1) == b""


def test_a_client_that_waits_for_its_answer_is_not_dropped(upstream, proxy):
    server = upstream(lambda asked: (time.sleep(0.6), asked.write(NOON)))
    client = proxy(server, server="stalled_client_seconds = 0.3")
    assert client.hear().content == "Noon"


def test_refusals_have_the_headers_that_their_status_needs(upstream, proxy):
    client = proxy(upstream(NOON), server='api_keys = ["door"]')
    assert client.chat().headers["www-authenticate"] == "Bearer"
    response = client.request("POST", "/_ssefix/health")
    assert (response.status, set(response.headers["allow"].split(", "))) == (405, {"GET", "HEAD"})


@pytest.mark.parametrize(("method", "status"), [("GET", 304), ("GET", 204), ("HEAD", 200)])
def test_a_response_without_a_body_keeps_its_length(upstream, proxy, request_log, method, status):
    def script(asked):
        asked.wfile.write(b"HTTP/1.1 %d X\r\ncontent-length: 7\r\n\r\n" % status)
        asked.hang()

    server = upstream(script)
    response = proxy(server).request(method, "/index.html")
    assert response.status == status
    assert response.headers["content-length"] == "7"
    assert wait_for(request_log)[0]["outcome"] == "ok"


def test_a_proxy_that_points_at_itself_says_so(proxy):
    port = free_port()
    response = proxy(f"http://127.0.0.1:{port}", server=f"port = {port}").chat()
    assert response.status == 508 and "points at ssefix itself" in response.message


def test_one_proxy_may_stand_behind_another(upstream, proxy):
    assert proxy(proxy(upstream(NOON)).url).hear().content == "Noon"


def test_a_preflight_learns_no_model_names(upstream, proxy):
    server = upstream(lambda asked: asked.answer("", 404))
    client = proxy(server, 'models = ["own"]\naliases = { boss = "x" }', 'api_keys = ["door"]')
    preflight = {"origin": "http://page.test", "access-control-request-method": "GET"}
    assert client.request("OPTIONS", "/v1/models/x", None, preflight).body == b""


@pytest.mark.parametrize("route", ["auto", "off", "another route"])
@pytest.mark.parametrize(
    "script",
    [
        lambda asked: asked.answer(REFUSAL.replace("/", r"\/"), 401, {"x-why": KEY}),
        lambda asked: (
            asked.start(401),
            asked.write(REFUSAL[:45]),
            time.sleep(0.02),
            asked.write(REFUSAL[45:]),
        ),
        lambda asked: asked.answer(REFUSAL),
        lambda asked: asked.write(ROLE + text("No") + f"data: {REFUSAL}\n\n"),
        lambda asked: asked.answer(f"<h1>{KEY}</h1>", 500),
        lambda asked: asked.write(
            ROLE + text("No") + f'data: {{"message": "{KEY}", "type": "error"}}\n\n'
        ),
        lambda asked: asked.write(ROLE + text("No") + f"data: {KEY}\nevent: error\n\n"),
    ],
    ids=[
        "escaped",
        "in two reads",
        "with status 200",
        "as an event",
        "as a page",
        "typed late",
        "named late",
    ],
)
def test_an_upstreams_key_reaches_neither_the_client_nor_the_log(
    upstream, proxy, request_log, script, route
):
    client = proxy(upstream(script), f'api_key = "{KEY}"\n' + 'profile = "off"' * (route == "off"))
    path = "/v1/embeddings" if route == "another route" else CHAT
    response = client.request("POST", path, chat_body())
    assert b"***" in response.body
    assert "KEY0" not in f"{response.body}{response.headers}{wait_for(request_log)}"


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\r\n\r\n%b",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: identity\r\n\r\n%b",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: x\r\n\r\n"
        b"HTTP/1.1 200 OK\r\n\r\n%b",
        b"HTTP/1.1 200 OK\nserver: caf\xe9 \n\n%b",
        b"HTTP/1.1 200\r\ntransfer-encoding: chunked\r\n\r\n"
        b"%x;a=1\r\n%%b\r\n0\r\ntrailer: 1\r\n\r\n" % len(NOON),
    ],
    ids=[
        "until the close",
        "identity",
        "interim responses",
        "bare line feeds",
        "extension and trailer",
    ],
)
def test_an_upstreams_http_is_read_as_servers_write_it(upstream, proxy, reply):
    client = proxy(upstream(raw(reply % NOON.encode())), 'profile = "off"')
    assert client.chat().body == NOON.encode()


@pytest.mark.parametrize(
    "reply", [b"SSH-2.0\r\n", b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 10**5], ids=["ssh", "endless"]
)
def test_an_answer_that_is_not_http_is_named(upstream, proxy, reply):
    assert "its answer is not HTTP" in proxy(upstream(raw(reply))).chat().message


def test_tokens_that_came_just_before_a_cut_reach_a_slow_client(upstream, proxy):
    """They wait in the proxy's buffer when the connection's error comes."""
    was_cut, tokens = threading.Event(), [f"t{number} " for number in range(50)]

    def script(asked):
        # More than the kernel takes, so the proxy's write waits.
        asked.write(ROLE + text("x" * 2**23))
        is_blocked.wait(PATIENCE)
        asked.write(text(*tokens))
        asked.cut()
        was_cut.set()

    is_blocked = threading.Event()
    response = proxy(upstream(script)).open().getresponse()
    start = read_until(response, b"xxx")
    is_blocked.set()
    was_cut.wait(PATIENCE)
    time.sleep(0.1)
    heard = Heard(start + response.read())
    assert (heard.deltas[1:], heard.error["code"]) == (tokens, "stream_cut")


def test_a_request_that_the_server_has_worked_on_is_not_sent_again(upstream, proxy):
    def script(asked):
        if asked.json["model"] == "slow":
            time.sleep(1)
            asked.cut()
        else:
            asked.answer({})

    server = upstream(script)
    client = proxy(server)
    statuses = [
        client.request("POST", "/v1/batches", {"model": model}).status
        for model in ("quick", "slow")
    ]
    assert statuses == [200, 502]
    assert [seen.port for seen in server.requests] == [server.requests[0].port] * 2


def test_an_early_refusal_of_an_upload_reaches_the_client(proxy, stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def refuse():
        for _ in range(10):
            with listener.accept()[0] as connection:
                connection.recv(100)
                connection.sendall(b"HTTP/1.1 401 No\r\ncontent-length: 2\r\n\r\nno")

    threading.Thread(target=refuse, daemon=True).start()
    url = proxy(f"http://127.0.0.1:{listener.getsockname()[1]}").url + "/v1/files"
    with httpx.Client(trust_env=False) as client:
        assert {client.post(url, content=b"x" * 2**22).text for _ in range(10)} == {"no"}


def test_kept_connections_never_mix_two_answers(upstream, proxy):
    server = upstream(lambda asked: asked.write(ROLE + text(asked.json["model"]) + END))
    client = proxy(server)
    names = [f"m{number}" for number in range(150)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda name: client.hear(model=name).content, names)) == names
    assert len({seen.port for seen in server.requests}) < len(names)


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
def test_tls_needs_a_trusted_certificate(upstream, proxy, tmp_path, monkeypatch, stack):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    make += " -nodes -subj /CN=localhost"
    make += f" -addext subjectAltName=DNS:localhost -keyout {key} -out {certificate}"
    subprocess.run(make.split(), check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    server, plain = upstream(slowly), upstream(NOON)

    def accept_with_tls():
        accepted, address = server.socket.accept()
        return context.wrap_socket(accepted, server_side=True), address

    server.get_request = accept_with_tls
    client = proxy(f"https://localhost:{server.server_port}")
    assert "certificate is not trusted" in client.chat().message
    mistaken = proxy(f"https://localhost:{plain.server_port}")
    assert "does it speak plain http?" in mistaken.chat().message
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    pool.tls_context.cache_clear()
    stack.callback(pool.tls_context.cache_clear)
    assert [client.hear().content for _ in range(2)] == ["abcdef"] * 2
    # Closed without close_notify, while the proxy has paused its reading.
    for size in range(70_000, 700_000, 40_000):
        reply = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (size, b"x" * size)
        server.script = raw(reply)
        assert len(client.request("GET", "/v1/files/1/content").body) == size


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        slowly,
        lambda asked: (asked.write(ROLE + text("<thi")), asked.cut()),
        lambda asked: asked.write(ROLE + "data: {no\n\n"),
        lambda asked: asked.answer("no", 400),
        lambda asked: asked.cut(),
    ],
    ids=["whole", "cut", "unreadable", "refused", "unanswered"],
)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat_body()),
        (CHAT, chat_body(padding="x" * 2**18)),
        ("/v1/responses", {"model": "m", "input": "When?", "stream": True}),
        ("/v1/responses", {"model": "m", "input": "x" * 2**18}),
    ],
    ids=["chat", "large chat", "bridged", "large bridged"],
)
def test_a_finished_request_is_freed_without_the_cycle_collector(
    upstream, proxy, stack, script, path, body
):
    def requests():
        return sum(isinstance(each, ChatRequest | httpx.Request) for each in gc.get_objects())

    client = proxy(upstream(script), 'rules.think_tags = true\nresponses = "bridge"')
    gc.collect()
    gc.disable()
    stack.callback(gc.enable)
    before = requests()
    assert client.request("POST", path, body).body
    wait_for(lambda: requests() <= before)


def test_a_heavy_step_runs_beside_the_event_loop(upstream, proxy, monkeypatch):
    """The rule stands for any long work: it waits until another stream has been served."""
    began, served = threading.Event(), threading.Event()

    def has_words(text, count):
        began.set()
        assert served.wait(PATIENCE)
        return False

    monkeypatch.setattr("proxy.core.text.pieces.has_words", has_words)
    client = proxy(upstream(lambda asked: asked.write(ROLE + text("x" * asked.json["size"]) + END)))
    heavy = client.open(size=10**6)
    began.wait(PATIENCE)
    assert client.hear(size=1).content == "x"
    served.set()
    assert len(Heard(heavy.getresponse().read()).content) == 10**6


def test_short_work_does_not_wait_for_a_thread_behind_long_work(upstream, proxy, monkeypatch):
    """Each large request is parsed until the stored turn has been served."""
    began, served = threading.Semaphore(0), threading.Event()

    def parse(body, limits):
        began.release()
        assert served.wait(PATIENCE)
        return ChatRequest(chat_body())

    monkeypatch.setattr(ChatRequest, "parse", parse)
    client = proxy(upstream(NOON), 'responses = "bridge"')
    turn = {"model": "m", "input": "When?"}
    first = client.request("POST", "/v1/responses", turn).json
    large = [client.open(padding="x" * 2**18) for _ in range(40)]
    assert began.acquire(timeout=PATIENCE)
    follow_up = turn | {"previous_response_id": first["id"]}
    assert client.request("POST", "/v1/responses", follow_up).status == 200
    served.set()
    assert [connection.getresponse().status for connection in large] == [200] * 40


@pytest.mark.parametrize("leaves", [False, True], ids=["its end", "a client that leaves"])
def test_the_last_work_on_a_long_answer_runs_beside_the_event_loop(
    upstream, proxy, monkeypatch, leaves
):
    threads = []

    def note_thread(*_):
        threads.append(threading.current_thread().name)

    monkeypatch.setattr(Conversation, "keep", note_thread)

    def script(asked):
        asked.write(ROLE + text(*["x" * 1000] * 200) + text("last"))
        was_read.wait(PATIENCE)
        asked.hang() if leaves else asked.write(END)

    was_read = threading.Event()
    client = proxy(upstream(script), 'responses = "bridge"')
    request = {"model": "m", "input": "When?", "stream": True}
    connection = client.send("POST", "/v1/responses", request)
    response = connection.getresponse()
    read_until(response, b'"last"')
    was_read.set()
    connection.close() if leaves else response.read()
    assert wait_for(lambda: threads)[0].startswith("worker")


def test_a_stale_keep_alive_connection_is_retried(upstream, proxy):
    def closes_on_reuse(asked):
        if [seen.port for seen in server.requests].count(asked.client_address[1]) > 1:
            asked.cut()
        else:
            asked.write(NOON)

    client = proxy(server := upstream(closes_on_reuse))

    def met_a_stale_one():
        assert client.hear().content == "Noon"
        return len({seen.port for seen in server.requests}) < len(server.requests)

    wait_for(met_a_stale_one)
