"""Where a request for /v1/responses goes."""

import gzip
import json

import pytest

from tests.support.events import NOON, ROLE, text
from tests.support.responses import read_events, text_of
from tests.support.sockets import CHAT, free_port, read_until, ssefix, wait_for

pytestmark = pytest.mark.relay

PATH = "/v1/responses"
ASK = {"model": "m", "input": "When?", "stream": True}
NATIVE = 'event: response.completed\ndata: {"own": true}\n\n'


def server_with(own_route, **pages):
    def script(asked):
        if asked.path == CHAT:
            return asked.write(NOON)
        if asked.path == PATH:
            return own_route(asked)
        return asked.answer(*pages.get(asked.path.rpartition("/")[2], ({}, 404)))

    return script


def native(asked):
    asked.write(NATIVE)


def missing(asked):
    asked.answer({"detail": "Not Found"}, 404)


def posts(server):
    return [seen.path for seen in server.requests if seen.method == "POST"]


def answer(response):
    return "".join(map(text_of, read_events(response.body)["output"]))


@pytest.mark.parametrize(
    "own_route",
    [
        missing,
        lambda asked: asked.answer("<h1>Not allowed</h1>", 405),
        lambda asked: asked.answer(
            {"error": "Invalid URL (POST /v1/responses) (request id: 1). Try /v1/models"}, 404
        ),
        lambda asked: asked.answer({"error": "Unexpected endpoint or method."}),
        lambda asked: asked.answer("<h1>Chat</h1>", 200, {"content-type": "text/html"}),
    ],
)
@pytest.mark.parametrize("path", [PATH, "/responses/"])
def test_a_missing_route_is_found_out_once(upstream, proxy, own_route, path):
    client = proxy(server := upstream(server_with(own_route)))
    assert [answer(client.request("POST", path, ASK)) for _ in range(2)] == ["Noon"] * 2
    assert posts(server) == [PATH, CHAT, CHAT] and len(server.requests) == 6


@pytest.mark.parametrize(
    "pages", [{"models": ({}, 200, {"server": "llama.cpp"})}, {"version": ({"version": "0.24.0"},)}]
)
def test_llamacpp_and_ollama_are_bridged(upstream, proxy, pages):
    client = proxy(server := upstream(server_with(native, **pages)))
    assert (answer(client.request("POST", PATH, ASK)), posts(server)) == ("Noon", [CHAT])


def test_another_servers_own_route_passes_through_and_the_log_says_so(upstream, serve):
    def own_route(asked):
        if asked.json["model"] == "m":
            native(asked)
        else:
            asked.answer({"error": "The model x does not exist"}, 404)

    client = serve("--upstream", (server := upstream(server_with(own_route))).url)
    assert client.request("POST", PATH, ASK | {"model": "x"}).status == 404
    sent = b'{"model":  "m", "conversation": "conv_1"}'
    assert [client.request("POST", PATH, sent).body for _ in range(2)] == [NATIVE.encode()] * 2
    assert posts(server) == [PATH] * 3
    assert server.requests[-1].body == sent
    assert len(server.requests) == 6
    wait_for(lambda: client.log().count("unrepaired=true") == 2)
    assert client.log().count("--responses bridge") == 1


@pytest.mark.parametrize(
    ("table", "asked"),
    [
        ('responses = "bridge"', CHAT),
        ('responses = "bridge"\nprofile = "off"', CHAT),
        ('responses = "native"\nprofile = "llamacpp"', PATH),
        ('profile = "off"', PATH),
    ],
)
def test_the_config_forces_the_choice(upstream, proxy, table, asked):
    response = proxy(server := upstream(server_with(missing)), table).request("POST", PATH, ASK)
    assert [seen.path for seen in server.requests] == [asked]
    assert response.status == 404 if asked == PATH else answer(response) == "Noon"


@pytest.mark.parametrize("mode", ["auto", "bridge"])
def test_the_fallback_takes_over(upstream, proxy, mode):
    spare = upstream(server_with(missing))
    table = f'responses = "{mode}"\nfallback = "spare"\n'
    table += f'[upstreams.spare]\nmodels = []\nurl = "{spare.url}"'
    client = proxy(f"http://127.0.0.1:{free_port()}", table)
    response = client.request("POST", PATH, ASK, {"authorization": "Bearer own"})
    assert answer(response) == "Noon"
    assert not any(seen.headers["authorization"] for seen in spare.requests)


def test_a_conversation_that_began_at_a_bridged_fallback_stays_bridged(upstream, proxy):
    main, spare = upstream(lambda asked: asked.answer("", 503)), upstream(server_with(missing))
    client = proxy(main, f'fallback = "spare"\n[upstreams.spare]\nmodels = []\nurl = "{spare.url}"')
    first = read_events(client.request("POST", PATH, ASK).body)
    main.script = server_with(native)
    follow_up = ASK | {"previous_response_id": first["id"]}
    assert answer(client.request("POST", PATH, follow_up)) == "Noon"
    assert len(main.requests[-1].json["messages"]) == 3
    assert client.request("POST", PATH, ASK).body == NATIVE.encode()


def test_a_bridged_conversation_outlasts_what_is_known_of_the_route(upstream, proxy, monkeypatch):
    monkeypatch.setattr("proxy.core.session.memory.KEEP_SECONDS", 0)
    server = upstream(server_with(missing))
    client = proxy(server)
    first = read_events(client.request("POST", PATH, ASK).body)
    server.script = server_with(native)
    assert client.request("POST", PATH, ASK).body == NATIVE.encode()
    again = ASK | {"previous_response_id": first["id"]}
    assert answer(client.request("POST", PATH, again)) == "Noon"


@pytest.mark.parametrize("mode", ["auto", "bridge", "native"])
def test_a_reply_that_is_cut_before_any_byte_reaches_the_fallback(upstream, proxy, mode):
    def cut(asked):
        if asked.method == "GET":
            return asked.answer({}, 404)
        asked.start()
        return asked.cut()

    spare = upstream(server_with(missing))
    table = f'responses = "{mode}"\nfallback = "spare"\n'
    table += f'[upstreams.spare]\nmodels = []\nurl = "{spare.url}"'
    assert answer(proxy(upstream(cut), table).request("POST", PATH, ASK)) == "Noon"


def test_a_compressed_reply_of_the_servers_own_route_reaches_the_client_whole(upstream, proxy):
    body = json.dumps({"id": "resp_theirs", "output": ["tide " * 50_000]}).encode()

    def own_route(asked):
        asked.answer(gzip.compress(body), headers={"content-encoding": "gzip"})

    response = proxy(upstream(server_with(own_route))).request("POST", PATH, ASK)
    assert response.body == body
    assert response.headers["content-encoding"] is None


def test_the_servers_own_stream_is_not_held_back(upstream, proxy):
    def own_route(asked):
        asked.write("event: response.created\n")
        asked.hang()

    connection = proxy(upstream(server_with(own_route))).send("POST", PATH, ASK)
    assert read_until(connection.getresponse(), b"\n") == b"event: response.created\n"
    connection.close()


@pytest.mark.parametrize("setting", ['responses = "native"', 'profile = "off"'])
def test_an_upstream_that_is_set_to_its_own_route_is_not_bridged_for_a_stored_conversation(
    upstream, proxy, setting
):
    own = upstream(server_with(native))
    table = f'responses = "bridge"\n[upstreams.own]\nurl = "{own.url}"\nmodels = ["own"]\n{setting}'
    client = proxy(upstream(server_with(missing)), table)
    first = read_events(client.request("POST", PATH, ASK).body)
    again = ASK | {"model": "own", "previous_response_id": first["id"]}
    assert client.request("POST", PATH, again).body == NATIVE.encode()


def test_a_conversation_goes_on_for_its_own_key_alone(upstream, proxy):
    client = proxy(server := upstream(NOON), 'responses = "bridge"')
    key = {"authorization": "Bearer one"}
    first = read_events(client.request("POST", PATH, ASK | {"instructions": "Only now."}, key).body)
    again = ASK | {"input": "Why?", "previous_response_id": first["id"]}
    assert client.request("POST", PATH, again, {"authorization": "Bearer two"}).status == 400
    packed = gzip.compress(json.dumps(again).encode())
    unpacked = client.request("POST", PATH, packed, key | {"content-encoding": "gzip"})
    assert answer(unpacked) == "Noon"
    contents = [message["content"] for message in server.requests[-1].json["messages"]]
    assert contents == ["When?", "Noon", "Why?"]


@pytest.mark.parametrize(
    ("other", "status"),
    [
        ({"authorization": "Bearer team b 2026"}, 400),
        ({"authorization": "Bearer 2026"}, 400),
        ({"authorization": "Basic team a 2026"}, 400),
        ({}, 400),
        ({"authorization": "bearer  team a 2026"}, 200),
        ({"x-api-key": "team a 2026"}, 200),
    ],
)
def test_an_owner_is_the_whole_key_in_whichever_header(upstream, proxy, other, status):
    client = proxy(upstream(NOON), 'responses = "bridge"')
    opening = client.request("POST", PATH, ASK, {"authorization": "Bearer team a 2026"})
    first = read_events(opening.body)
    follow_up = ASK | {"previous_response_id": first["id"]}
    assert client.request("POST", PATH, follow_up, other).status == status


def test_a_full_store_is_trimmed_and_a_failed_request_takes_no_room(upstream, proxy):
    def script(asked):
        if asked.json["model"] == "refused":
            asked.answer({"error": "No."}, 400)
        else:
            asked.write(NOON)

    def is_kept(response):
        again = ASK | {"previous_response_id": response["id"], "store": False}
        return client.request("POST", PATH, again).status == 200

    client = proxy(upstream(script), 'responses = "bridge"\n[limits]\nmax_stored_bytes = 20000')
    first = read_events(client.request("POST", PATH, ASK).body)
    for letter in "abc":
        refused = ASK | {"model": "refused", "input": letter * 9000}
        assert client.request("POST", PATH, refused).status == 400
    assert is_kept(first)
    for letter in "abc":
        assert client.request("POST", PATH, ASK | {"input": letter * 9000}).status == 200
    wait_for(lambda: not is_kept(first))


def test_a_client_that_leaves_stops_the_server_and_may_refer_to_what_it_saw(
    upstream, proxy, request_log
):
    def script(asked):
        if len(server.requests) > 1:
            asked.write(NOON)
        else:
            asked.write(ROLE + text("Hi"))
            asked.hang()

    server = upstream(script)
    client = proxy(server, 'responses = "bridge"')
    seen = read_until((connection := client.send("POST", PATH, ASK)).getresponse(), b'"delta"')
    connection.close()
    wait_for(lambda: server.closed_by_proxy and request_log())
    item_id = seen.partition(b'"item_id":"')[2].partition(b'"')[0].decode()
    client.request("POST", PATH, ASK | {"input": [{"type": "item_reference", "id": item_id}]})
    assert server.requests[-1].json["messages"] == [{"role": "assistant", "content": "Hi"}]


def test_a_recording_replays_to_the_same_events_and_hosted_tools_are_named_once(
    upstream, serve, tmp_path
):
    folder = tmp_path / "r"
    client = serve("--upstream", upstream(NOON).url, "--responses", "bridge", "--record", folder)
    bodies = [
        client.request("POST", PATH, ASK | {"tools": [{"type": "web_search"}]}).body
        for _ in range(2)
    ]
    wait_for(lambda: len(list(folder.glob("*.jsonl"))) == 2)
    replayed = {ssefix("replay", file, "--raw").out.encode() for file in folder.iterdir()}
    assert replayed == set(bodies)
    assert client.log().count("hosted tools are left out: web_search") == 1
