"""Keys, hosts, origins and limits."""

import gzip
import json
import random
import tomllib

import pytest

from proxy.config.loading import build
from proxy.serving.routes.access import warnings
from tests.support.events import END, NOON, ROLE, TOOLS, completion, text
from tests.support.sockets import CHAT, chat_body

KEYED = 'api_keys = ["proxy-key-1", "proxy-key-2"]'
ADDS_KEY = 'api_key = "upstream-key"'
PAGE = {"origin": "https://page.example"}
PREFLIGHT = PAGE | {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization",
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "offered", [{}, bearer(""), bearer("proxy-key"), bearer("proxy-key-1x"), bearer("é")]
)
def test_api_keys_guard_every_route_but_health_and_readiness(upstream, proxy, offered):
    client = proxy(server := upstream(NOON), server=KEYED)
    guarded = [
        client.request("GET", path, None, offered)
        for path in ("/", "/v1/models", "/_ssefix/metrics")
    ]
    assert {response.status for response in (*guarded, client.chat(offered))} == {401}
    assert not server.requests
    for probe in ("health", "ready"):
        assert client.request("GET", f"/_ssefix/{probe}", None, offered).status == 200


@pytest.mark.parametrize("offered", [bearer("proxy-key-2"), {"x-api-key": "proxy-key-2"}])
@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings?key=proxy-key-2"])
def test_the_proxys_key_is_never_sent_upstream(upstream, proxy, offered, path):
    server = upstream(NOON)
    assert proxy(server, server=KEYED).request("POST", path, chat_body(), offered).status == 200
    assert "proxy-key" not in f"{server.requests[0].headers}{server.requests[0].path}"


def test_each_key_goes_to_its_own_upstream_alone(upstream, proxy):
    keyed, open_, other = (upstream(NOON) for _ in range(3))
    client = proxy(f"""
        upstreams.keyed = {{ url = "{keyed.url}", models = ["a"], {ADDS_KEY} }}
        upstreams.open = {{ url = "{open_.url}", models = ["b"] }}
        upstreams.other = {{ url = "{other.url}" }}""")
    for model in ("a", "b", "unlisted"):
        client.chat(bearer(f"client-{model}"), model=model)
    client.request("GET", "/v1/models", None, bearer("client-list"))

    def keys_seen_by(server):
        return {seen.headers["authorization"] for seen in server.requests}

    assert keys_seen_by(keyed) == {"Bearer upstream-key"}
    assert keys_seen_by(open_) == {"Bearer client-b", None}
    assert keys_seen_by(other) == {"Bearer client-unlisted", None}


def test_a_key_that_the_upstream_quotes_does_not_reach_the_client(upstream, proxy):
    def quotes_the_key(asked):
        asked.answer({"error": f"bad {asked.headers['authorization']}"}, 401)

    server = upstream(quotes_the_key)
    assert proxy(server, ADDS_KEY).chat().message == "bad Bearer ***"


def test_no_cookie_passes_between_clients(upstream, proxy):
    server = upstream(lambda asked: asked.answer(NOON, headers={"set-cookie": "session=first"}))
    client = proxy(server.url.replace("127.0.0.1", "localhost"))
    assert client.chat().headers["set-cookie"] == "session=first"
    client.chat()
    assert server.requests[1].headers["cookie"] is None


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[
            (name, 200)
            for name in (
                "localhost:1",
                "[::1]:1",
                "host.docker.internal:1",
                "a.localhost",
                "llm.lan",
            )
        ],
        *[
            (name, 403)
            for name in ("page.example", "localhost.page.example", "127.0.0.1.page.example:1")
        ],
    ],
)
def test_on_loopback_only_local_and_listed_hosts_are_served(upstream, proxy, host, status):
    client = proxy(upstream(NOON), server='allowed_hosts = ["*.lan"]')
    assert client.chat({"host": host}).status == status


def test_without_a_key_the_upstreams_own_cors_answers_pass(upstream, proxy):
    allow = {"access-control-allow-origin": PAGE["origin"]}
    permissive = proxy(upstream(lambda asked: asked.answer(NOON, headers=allow)))
    for response in (permissive.request("OPTIONS", CHAT, None, PREFLIGHT), permissive.chat(PAGE)):
        assert response.headers["access-control-allow-origin"] == PAGE["origin"]
    strict = upstream(NOON)
    assert proxy(strict).chat(PAGE).headers["access-control-allow-origin"] is None
    assert strict.requests[0].headers["origin"] == PAGE["origin"]


@pytest.mark.parametrize("table", [ADDS_KEY, 'headers = { x-api-key = "upstream-key" }'])
def test_an_unlisted_page_cannot_use_the_proxys_key(upstream, proxy, table):
    client = proxy(server := upstream(NOON), table)
    responses = [
        client.chat(PAGE),
        client.chat({"origin": "null"}),
        client.request("OPTIONS", CHAT, None, PREFLIGHT),
        client.request(
            "GET", "/slots", None, {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}
        ),
    ]
    assert {response.status for response in responses} == {403} and not server.requests
    assert client.chat({"origin": client.url}).status == 200  # the server's own web UI


def test_a_pages_form_is_not_passed_on_as_json(upstream, proxy):
    form = PAGE | {"content-type": "text/plain; application/json"}
    assert proxy(upstream(NOON)).request("POST", CHAT, json.dumps(chat_body()), form).status == 403


def test_a_listed_page_gets_the_proxys_own_cors_answers(upstream, proxy):
    def allows_any_origin(asked):
        asked.answer(NOON, headers={"access-control-allow-origin": "*"})

    server = upstream(allows_any_origin)
    client = proxy(server, ADDS_KEY, f'{KEYED}\ncors_origins = ["https://Page.example/"]')
    responses = (
        client.request("OPTIONS", CHAT, None, PREFLIGHT),
        client.chat(PAGE | bearer("proxy-key-1")),
    )
    for response in responses:
        assert response.status == 200
        assert response.headers.get_all("access-control-allow-origin") == [PAGE["origin"]]
    assert client.chat({"origin": "https://other.example"} | bearer("proxy-key-1")).status == 403


@pytest.mark.parametrize(
    ("server", "table", "count"),
    [
        ("host = '0.0.0.0'", ADDS_KEY, 1),
        (f"host = '0.0.0.0'\n{KEYED}", ADDS_KEY, 0),
        ("host = '0.0.0.0'", "", 0),
        ("", ADDS_KEY, 0),
    ],
)
def test_an_exposed_key_is_warned_of(server, table, count):
    settings = tomllib.loads(f"[server]\n{server}\n[upstreams.main]\nurl = 'localhost:1'\n{table}")
    config = build(settings)
    assert len(warnings(config)) == count


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"{}",
        b'{"messages": [], "model": 1}',
        b'{"messages": [], "stream": "yes"}',
        b'{"messages": ["\xe9"]}',
    ],
)
def test_a_malformed_request_is_a_400_in_openais_form(upstream, proxy, body):
    response = proxy(server := upstream(NOON)).request("POST", CHAT, body)
    assert response.status == 400
    assert response.json["error"]["type"] == "invalid_request_error"
    assert server.requests == []


def test_a_request_with_several_large_images_passes(upstream, proxy):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 8_000_000}}
    server = upstream(NOON)
    proxy(server).hear(messages=[{"role": "user", "content": [image] * 5}])
    assert len(server.requests[0].body) > 40_000_000


SMALL = """[limits]
max_request_bytes = 5000
max_event_bytes = 5000
max_held_chars = 100
max_depth = 20"""
LARGE = json.dumps(chat_body(user="x" * 6000)).encode()


@pytest.mark.parametrize(
    ("body", "headers", "status", "limit"),
    [
        (LARGE, {}, 413, "max_request_bytes"),
        ((LARGE[:3000], LARGE[3000:]), {}, 413, "max_request_bytes"),
        (gzip.compress(LARGE), {"content-encoding": "gzip"}, 413, "max_request_bytes"),
        (b'{"messages": %b%b}' % (b"[" * 30, b"]" * 30), {}, 400, "max_depth"),
        (b"[" * 2400 + b"]" * 2400, {}, 400, "max_depth"),
    ],
    ids=["declared", "chunked", "compressed", "deep", "bottomless"],
)
def test_a_request_past_a_limit_is_refused_by_name(upstream, proxy, body, headers, status, limit):
    response = proxy(upstream(NOON), SMALL).request("POST", CHAT, body, headers)
    assert response.status == status and f"limits.{limit}" in response.message


@pytest.mark.parametrize(
    ("rest", "limit"),
    [
        (text("x" * 6000), "max_event_bytes"),
        (text("<tool_call>{", *["x" * 50] * 5), "max_held_chars"),
        (text("x", deep=json.loads("[" * 30 + "]" * 30)), "max_depth"),
    ],
    ids=["event", "held", "deep"],
)
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_reply_past_a_limit_ends_in_an_error_that_names_it(
    upstream, proxy, rest, limit, encoding
):
    body = (ROLE + text("No") + rest + END).encode()
    body = gzip.compress(body) if encoding == "gzip" else body
    server = upstream(lambda asked: asked.answer(body, headers={"content-encoding": encoding}))
    heard = proxy(server, f"rules.text_tool_calls = true\n{SMALL}").hear(tools=TOOLS)
    assert heard.content.startswith("No") and f"limits.{limit}" in heard.error["message"]


def test_an_unstreamed_reply_past_the_limit_is_a_502(upstream, proxy):
    server = upstream(lambda asked: asked.answer(completion({"content": "x" * 6000})))
    response = proxy(server, SMALL).chat(stream=False)
    assert response.status == 502 and "limits.max_event_bytes" in response.message


def test_a_compressed_request_of_many_slices_and_members_arrives_whole(upstream, proxy):
    server = upstream(NOON)
    body = json.dumps(chat_body(user=random.Random(1).randbytes(100_000).hex())).encode()
    packed = gzip.compress(body[:150_000]) + gzip.compress(b"") * 2000
    packed += gzip.compress(body[150_000:])
    assert proxy(server).request("POST", CHAT, packed, {"content-encoding": "gzip"}).status == 200
    assert server.requests[0].body == body
