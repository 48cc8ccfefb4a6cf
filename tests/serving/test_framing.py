"""Each client gets its own answer, however it frames its request and whenever the server replies."""

import socket

import pytest

from tests.support.events import NOON
from tests.support.sockets import CHAT, PATIENCE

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


@pytest.mark.parametrize("settings", ["", 'api_keys = ["door"]\ncors_origins = ["*"]\ninspect = true'])
def test_ambiguous_framing_is_refused_on_every_route_and_its_connection_closes(upstream, proxy, settings):
    server = upstream(NOON)
    client = proxy(server, server=settings)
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
