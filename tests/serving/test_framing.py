"""Each client gets its own answer, however it frames a request and whenever the server replies."""

import asyncio
import contextlib
import http.client
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.protocols.http.h11_impl import H11Protocol

from proxy.serving import server as serving
from proxy.serving.http.pool import PoolTransport
from tests.support.events import NOON
from tests.support.sockets import CHAT, PATIENCE, Asked, wait_for

PREFLIGHT = b"origin: http://page.test\r\naccess-control-request-method: POST\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n"
ROUTES = [
    f"POST {CHAT}",
    "POST /v1/responses",
    "POST /v1/embeddings",
    "OPTIONS /v1/embeddings",
    "GET /v1/models",
    "GET /_ssefix/health",
    "GET /_ssefix/",
]
AMBIGUOUS = [
    b"HTTP/1.1\r\ncontent-length: 2\r\n" + CHUNKED,
    b"HTTP/1.1\r\nTransfer-Encoding: Chunked\r\nContent-Length: 0\r\n",
    b"HTTP/1.0\r\nconnection: keep-alive\r\n" + CHUNKED,
    b"HTTP/1.1\r\ncontent-length: 2\r\ncontent-length: 12\r\n",
    b"HTTP/1.1\r\ncontent-length: +2\r\n",
    b"HTTP/1.1\r\ntransfer-encoding: identity\r\n" + CHUNKED,
    b"HTTP/1.1\r\ntransfer-encoding : chunked\r\ncontent-length: 2\r\n",
]


def until_closed(client, data):
    with socket.create_connection(("127.0.0.1", client.port), PATIENCE) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


@pytest.mark.parametrize("lines", ["", 'api_keys = ["door"]\ncors_origins = ["*"]\ninspect = true'])
def test_ambiguous_framing_is_refused_on_every_route_and_its_connection_closes(
    upstream, proxy, lines
):
    server = upstream(NOON)
    client = proxy(server, server=lines)
    rest = PREFLIGHT + b"host: localhost\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    next_request = b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\n\r\n"
    for route in ROUTES:
        for framing in AMBIGUOUS:
            reply = until_closed(client, b"%b %b" % (route.encode(), framing) + rest + next_request)
            assert reply.startswith(b"HTTP/1.1 400"), (route, framing)
            assert reply.count(b"HTTP/1.1 ") == 1
    assert server.requests == []


def test_a_chunked_request_is_not_ambiguous(upstream, proxy):
    server = upstream(lambda asked: asked.answer(asked.body))
    response = proxy(server).request("POST", "/v1/embeddings", iter([b"one ", b"two"]))
    assert (response.status, response.body) == (200, b"one two")


def test_a_preflight_with_a_body_needs_a_key(upstream, proxy):
    client = proxy(upstream(lambda asked: asked.answer({})), server='api_keys = ["door"]')
    preflight = {"origin": "http://page.test", "access-control-request-method": "POST"}
    statuses = [
        client.request("OPTIONS", "/v1/x", body, preflight).status
        for body in (b"", b"x", iter([b"x"]))
    ]
    assert statuses == [200, 401, 401]


def test_the_configs_headers_may_name_the_host_but_not_the_framing(upstream, proxy):
    server = upstream(NOON)
    table = 'headers = { Host = "llm.test", Transfer-Encoding = "chunked", Content-Length = "1" }'
    client = proxy(server, table)
    assert client.hear().content == "Noon"
    assert server.requests[0].headers.get_all("host") == ["llm.test"]
    assert "transfer-encoding" not in server.requests[0].headers


class Careless(Asked):
    """Answers with the client's name.

    It keeps every connection, and takes a body that it has not read for a request. It reads the
    body of a POST: before its answer at /patient, after it at /early, and never at /refusing.
    """

    def do_POST(self):
        habit = self.path.rpartition("/")[2] if self.command == "POST" else "no body"
        self.server.ports.append(self.client_address[1])
        if habit == "patient":
            self.read_upload()
        if self.path == "/smuggled":
            time.sleep(0.02)  # by then the connection may be another client's
        name = self.headers.get("x-client", "nobody").encode()
        status = 404 if habit == "refusing" else 200
        answer = b"HTTP/1.1 %d X\r\nx-client: %b\r\ncontent-length: 0\r\n\r\n" % (status, name)
        self.wfile.write(answer)
        if habit == "early":
            self.read_upload()

    do_GET = do_OPTIONS = do_POST

    def read_upload(self):
        self.server.may_read.wait(PATIENCE)
        self.server.uploads.append(self._read_body())


@pytest.fixture
def careless(upstream):
    server = upstream("")
    server.RequestHandlerClass = Careless
    server.ports = []
    server.uploads = []
    server.may_read = threading.Event()
    server.may_read.set()
    return server


SMUGGLED = b"GET /smuggled HTTP/1.1\r\nhost: x\r\n\r\n"


@dataclass
class Plan:
    method: str
    habit: str
    framing: str
    body: bytes
    is_cut: bool

    def as_bytes(self, name):
        head = f"{self.method} /v1/{self.habit} HTTP/1.1\r\n".encode()
        head += f"host: localhost\r\nx-client: {name}\r\n".encode()
        if self.method == "OPTIONS":
            head += PREFLIGHT
        chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(self.body), self.body)
        endings = {
            "no body": b"\r\n",
            "length": b"content-length: %d\r\n\r\n%b" % (len(self.body), self.body),
            "chunks": CHUNKED + b"\r\n" + chunks,
            "both, short": b"content-length: 2\r\n" + CHUNKED + b"\r\n" + chunks,
            "both, long": b"content-length: %d\r\n" % (len(self.body) + 300)
            + CHUNKED
            + b"\r\n"
            + chunks,
        }
        whole = head + endings[self.framing]
        return whole[:-10] if self.is_cut else whole


plans = st.builds(
    Plan,
    method=st.sampled_from(["POST", "GET", "OPTIONS"]),
    habit=st.sampled_from(["patient", "early", "refusing"]),
    framing=st.sampled_from(["length", "chunks", "both, short", "both, long", "no body"]),
    body=st.sampled_from([SMUGGLED, b"{}" + SMUGGLED, SMUGGLED[:-2] + b"x-rest: ", b"x" * 200_000]),
    is_cut=st.booleans(),
)


def answered_for(client, name, plan):
    """The name in the server's answer, or None if the server's answer did not come."""
    with socket.create_connection(("127.0.0.1", client.port), PATIENCE) as connection:
        response = http.client.HTTPResponse(connection)
        with contextlib.closing(response), contextlib.suppress(ConnectionError):
            connection.sendall(plan.as_bytes(name))
            if plan.is_cut:
                connection.settimeout(0.02)  # it leaves, unless the answer is early
                with contextlib.suppress(TimeoutError):
                    response.begin()
            else:
                response.begin()
        return response.headers.get("x-client") if response.headers else None


@pytest.mark.slow
@pytest.mark.parametrize(
    "checks_framing", [True, False], ids=["as it is", "without the check of framing"]
)
def test_each_client_gets_only_its_own_answer(careless, proxy, monkeypatch, checks_framing):
    if not checks_framing:
        check = "proxy.serving.routes.access.has_ambiguous_framing"
        monkeypatch.setattr(check, lambda scope: False)
    client = proxy(careless)
    sound = Plan("POST", "patient", "length", b"{}", is_cut=False)

    def play(number, plan):
        assert answered_for(client, f"odd-{number}", plan) in (f"odd-{number}", None)
        assert answered_for(client, f"sound-{number}", sound) == f"sound-{number}"

    @settings(max_examples=40)
    @given(st.lists(plans, min_size=3, max_size=8))
    def at_once(generated):
        with ThreadPoolExecutor(len(generated)) as pool:
            list(pool.map(play, range(len(generated)), generated))
        assert not any(b"x-client" in upload for upload in careless.uploads)

    at_once()
    assert len(set(careless.ports)) < len(careless.ports), "no connection was used twice"


@pytest.mark.parametrize(
    ("plan", "is_kept"),
    [
        (Plan("POST", "patient", "length", b"{}", False), True),
        (Plan("GET", "refusing", "no body", b"", False), True),
        (Plan("POST", "refusing", "length", b"{", False), False),
        (Plan("GET", "patient", "length", b"{", False), False),
    ],
)
def test_a_connection_is_kept_only_if_the_server_has_read_the_request(
    careless, proxy, plan, is_kept
):
    client = proxy(careless)
    assert answered_for(client, "first", plan) == "first"
    assert client.request("GET", "/v1/x").status == 200
    assert (careless.ports[0] == careless.ports[1]) is is_kept


def test_a_connection_is_not_used_again_during_its_upload(careless):
    async def endless_upload():
        yield b"x"
        await asyncio.Event().wait()

    async def ask_twice():
        async with (
            httpx.AsyncClient(transport=PoolTransport()) as client,
            asyncio.timeout(PATIENCE),
        ):
            await client.post(
                f"{careless.url}/early", content=endless_upload(), headers={"content-length": "999"}
            )
            return await client.get(careless.url, headers={"x-client": "second"})

    assert serving.run(ask_twice()).headers["x-client"] == "second"
    assert careless.ports[0] != careless.ports[1]


def test_a_server_that_does_not_read_holds_the_upload_back(careless, proxy):
    size = 2**26  # far more than the sockets' buffers take
    plan = Plan("POST", "patient", "length", b"x" * size, is_cut=False)
    upload = memoryview(plan.as_bytes("first"))
    careless.may_read.clear()
    with socket.create_connection(("127.0.0.1", proxy(careless).port), 0.5) as connection:
        sent = 0
        with pytest.raises(TimeoutError):
            while sent < len(upload):
                sent += connection.send(upload[sent:])
        careless.may_read.set()
        connection.settimeout(PATIENCE)
        connection.sendall(upload[sent:])
        assert b"x-client: first" in connection.recv(1000)
    assert len(careless.uploads[0]) == size


@pytest.mark.parametrize("parts", [[b"{}" + SMUGGLED], [b"{"]], ids=["longer", "shorter"])
def test_a_body_that_differs_from_its_length_breaks_the_connection(careless, parts):
    async def upload():
        for part in parts:
            yield part

    async def ask():
        async with httpx.AsyncClient(transport=PoolTransport()) as client:
            await client.post(
                f"{careless.url}/patient", content=upload(), headers={"content-length": "2"}
            )

    with pytest.raises(httpx.ConnectError):
        serving.run(ask())
    assert wait_for(lambda: careless.uploads) in ([b""], [b"{"])


@pytest.mark.slow
@pytest.mark.parametrize("chunk_size", [1, 40])
def test_a_body_in_tiny_chunks_is_read_in_slices_and_arrives_whole(
    careless, proxy, monkeypatch, chunk_size
):
    reads = []
    receive = H11Protocol.data_received

    def counting_receive(self, data):
        reads.append(data)
        receive(self, data)

    monkeypatch.setattr(H11Protocol, "data_received", counting_receive)
    parts = [(b"%d" % (number % 7)) * chunk_size for number in range(30_000)]
    chunks = b"".join(b"%x\r\n%b\r\n" % (chunk_size, part) for part in parts)
    head = b"POST /v1/patient HTTP/1.1\r\nhost: localhost\r\n" + CHUNKED + b"\r\n"
    last = b"GET /v1/x HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    replies = until_closed(proxy(careless), head + chunks + b"0\r\n\r\n" + last)
    assert replies.count(b"HTTP/1.1 200") == 2 and careless.uploads == [b"".join(parts)]
    assert max(read.count(b"\n") for read in reads) < 6000
