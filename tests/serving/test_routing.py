"""Where a request goes, and the routes that pass through."""

import http.client
import threading

import pytest

from tests.support.events import END, ROLE, text
from tests.support.sockets import CHAT, PATIENCE, free_port, read_until

pytestmark = pytest.mark.relay


def named(name, *models):
    """Lists these models, and answers everything else with its name."""

    def script(asked):
        if asked.path == "/v1/models":
            listing = {
                "object": "list",
                "data": [{"id": model, "object": "model"} for model in models],
            }
            asked.answer(listing)
        else:
            asked.write(ROLE + text(name) + END)

    return script


@pytest.fixture
def three(upstream, proxy):
    servers = (
        upstream(named("a", "granite-8b")),
        upstream(named("b")),
        upstream(named("c", "qwen:latest")),
    )
    client = proxy(f"""
        upstreams.a.url = "{servers[0].url}"
        upstreams.a.models = ["granite-*"]
        upstreams.a.aliases = {{ mini = "granite-8b" }}
        upstreams.b = {{ url = "{servers[1].url}" }}
        upstreams.c = {{ url = "{servers[2].url}" }}
        upstreams.dead = {{ url = "http://127.0.0.1:{free_port()}" }}""")
    return client, *servers


def test_a_model_goes_by_name_then_by_listing_then_to_the_first_open_upstream(three):
    routes = {"granite-2b": "a", "mini": "a", "qwen:latest": "c", "qwen": "c", "other": "b"}
    assert {model: three[0].hear(model=model).content for model in routes} == routes


def test_model_lists_are_merged_with_aliases_and_without_the_dead(three):
    listing = three[0].request("GET", "/v1/models").json
    assert [model["id"] for model in listing["data"]] == ["granite-8b", "mini", "qwen:latest"]


def test_other_routes_go_by_their_model_and_get_its_real_name(three):
    client, a, _, c = three
    client.request("POST", "/v1/embeddings", {"model": "mini", "input": "x"})
    client.request("GET", "/props?model=qwen")
    client.request("GET", "/index.html")
    assert a.requests[0].json == {"model": "granite-8b", "input": "x"}
    assert (c.requests[-1].path, a.requests[-1].path) == ("/props?model=qwen", "/index.html")


def test_an_unrouted_model_is_a_404_that_lists_the_routes(upstream, proxy):
    response = proxy(upstream(named("a", "listed")), 'models = ["granite-*"]').chat(model="gpt")
    assert (response.status, response.json["error"]["code"]) == (404, "model_not_found")
    assert response.message == "no upstream serves the model 'gpt'. Routes: main: granite-*, listed"


@pytest.mark.parametrize(
    ("base", "asked", "reached"),
    [
        ("", "/v1/embeddings?a=%2F&b", "/v1/embeddings?a=%2F&b"),
        ("/v1/", "/api/tags", "/api/tags"),
        ("/llm/v1", "/tokenize", "/llm/tokenize"),
        ("/v1beta/openai", "/v1/models", "/v1beta/openai/models"),
        ("/v1?api-version=1", "/v1/files?api-version=2&x=3", "/v1/files?api-version=1&x=3"),
        ("/llm/v1", "/a%20b/%7Ec", "/llm/a%20b/%7Ec"),
    ],
)
def test_a_path_hangs_off_the_upstreams_url(upstream, proxy, base, asked, reached):
    server = upstream("")
    proxy(server.url + base).request("GET", asked)
    assert server.requests[0].path.replace("~", "%7E") == reached


@pytest.mark.parametrize(
    "path", ["/../x", "/v1/../../x", "/%2e%2e/x", "/%252e%252e/x", "/..%2fx", "/..\\x", "/..;/x"]
)
def test_no_path_climbs_out_of_the_upstreams_url(upstream, proxy, path):
    server = upstream("")
    assert (proxy(server.url + "/llm/v1").request("GET", path).status, server.requests) == (400, [])


def test_other_routes_pass_untouched(upstream, proxy):
    page, upload = bytes(range(256)), bytes(range(256)) * 4000
    labels = {
        "content-type": "text/html",
        "content-encoding": "br",
        "etag": '"1"',
        "server": "llama.cpp",
    }
    server = upstream(lambda asked: asked.answer(page, 201, labels))
    kind = {"content-type": "multipart/form-data; boundary=x"}
    response = proxy(server).request("POST", "/v1/audio/transcriptions", upload, kind)
    assert (response.status, response.body) == (201, page)
    assert {name: response.headers[name] for name in labels} == labels
    assert server.requests[0].body == upload
    assert server.requests[0].headers["content-type"] == kind["content-type"]


def test_a_chunked_upload_passes(upstream, proxy):
    server = upstream("")
    proxy(server).request("PUT", "/api/blobs/1", iter([b"ab", b"cd"]))
    assert server.requests[0].body == b"abcd"


def test_other_routes_stream_and_a_cut_stays_a_cut(upstream, proxy):
    heard = threading.Event()
    server = upstream(lambda asked: (asked.write("first\n"), heard.wait(PATIENCE), asked.cut()))
    response = proxy(server).send("POST", "/api/generate", {"model": "m"}).getresponse()
    read_until(response, b"first")
    heard.set()
    with pytest.raises(http.client.IncompleteRead):
        response.read()


def test_a_redirect_within_the_upstream_stays_within_the_proxy(upstream, proxy):
    server = upstream(lambda asked: asked.answer("", 302, {"location": f"{server.url}/llm/ui/"}))
    assert proxy(server.url + "/llm/v1").request("GET", "/ui").headers["location"] == "/ui/"


@pytest.fixture
def with_fallback(upstream, proxy):
    def start(url, server="", more=""):
        spare = upstream(named("spare"))
        tables = f"""
            upstreams.main = {{ url = "{url}", models = ["m"], fallback = "spare" {more} }}
            upstreams.spare = {{ url = "{spare.url}", fallback = "main" }}"""
        return proxy(tables, server=server), spare

    return start


@pytest.mark.parametrize("more", ["", ', profile = "off"'])
@pytest.mark.parametrize("status", [None, 502, 503, 504])
def test_the_fallback_takes_over_without_the_clients_key(upstream, with_fallback, status, more):
    if status:
        url = upstream(lambda asked: asked.answer("busy", status)).url
    else:
        url = f"http://127.0.0.1:{free_port()}"
    client, spare = with_fallback(url, more=more)
    assert client.hear(headers={"authorization": "Bearer for-main"}).content == "spare"
    assert spare.requests[0].headers["authorization"] is None


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_the_fallback_leaves_other_errors_alone(upstream, with_fallback, status):
    client, spare = with_fallback(upstream(lambda asked: asked.answer("no", status)).url)
    assert (client.chat().status, spare.requests) == (status, [])


def test_the_fallback_takes_over_after_heartbeats(upstream, with_fallback):
    heard = threading.Event()
    main = upstream(lambda asked: (heard.wait(PATIENCE), asked.answer("busy", 503)))
    response = with_fallback(main.url, "first_heartbeat_seconds = 0.01")[0].open().getresponse()
    read_until(response, b": keep-alive\n")
    heard.set()
    assert b"spare" in response.read()


def test_the_fallback_never_continues_a_begun_answer(upstream, with_fallback):
    breaking = upstream(lambda asked: (asked.write(ROLE + text("No")), asked.cut()))
    client, spare = with_fallback(breaking.url)
    heard = client.hear()
    assert (heard.content, heard.error["code"], spare.requests) == ("No", "stream_cut", [])


def test_a_new_connection_that_is_closed_is_not_asked_twice(upstream, proxy):
    server = upstream(lambda asked: asked.cut())
    assert (proxy(server).chat().status, [seen.path for seen in server.requests]) == (502, [CHAT])


@pytest.mark.parametrize("members", [3, 100_001])
def test_an_alias_is_renamed_in_a_body_of_any_size(upstream, proxy, members):
    server = upstream(lambda asked: asked.answer({}))
    rest = {f"k{number}": number for number in range(members)}
    client = proxy(server, 'aliases = { mini = "real" }')
    client.request("POST", "/v1/embeddings", {"model": "mini", **rest})
    assert server.requests[-1].json == {"model": "real", **rest}
