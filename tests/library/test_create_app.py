"""`create_app`, under other servers than `ssefix serve`."""

import http.client
import re
import sys

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

import ssefix
from tests.support.asgi_servers import SERVERS, hosted
from tests.support.events import END, ROLE, text
from tests.support.responses import read_events, text_of
from tests.support.sockets import (
    CHAT,
    PATIENCE,
    chat_body,
    read_until,
    wait_for,
)
from tests.support.strict_client import Heard

ROLELESS = text("No", "on") + END


def script(asked):
    if asked.path == "/v1/moved":
        return asked.answer("", 307, {"location": "/v1/models"})
    if asked.path == "/v1/cut":
        asked.write("half")
        return asked.cut()
    if asked.path != CHAT:
        return asked.answer({"path": asked.path}, 404 if "responses" in asked.path else 200)
    if asked.json["model"] == "slow":
        asked.write(ROLE + text("No"))
        return asked.hang()
    return asked.answer(ROLELESS, headers={"server": "theirs", "date": "then"})


@pytest.fixture
def server(upstream):
    return upstream(script)


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVERS)
def test_it_works_under_each_server(name, server, tmp_path, stack):
    variables = {"SSEFIX_UPSTREAM": server.url, "SSEFIX_INSPECT": "1"}
    client = stack.enter_context(hosted(name, sys.executable, tmp_path, **variables))

    response = client.chat()
    assert Heard(response.body).content == "Noon"
    assert len(response.headers.get_all("date")) == len(response.headers.get_all("server")) == 1
    wait_for(lambda: "outcome=ok" in client.log())
    bridged = client.request("POST", "/v1/responses", {"model": "m", "input": "?", "stream": True})
    assert text_of(read_events(bridged.body)["output"][0]) == "Noon"

    assert client.request("GET", "/v1/a%2Fb?c=d").json == {"path": "/v1/a%2Fb?c=d"}
    assert client.request("GET", "/v1/moved").headers["location"] == f"{client.prefix}/v1/models"
    assert client.request("GET", "/_ssefix/health").json == {"status": "ok"}
    assert client.chat({"host": "evil.example"}).status == 403
    with pytest.raises(http.client.IncompleteRead):
        client.request("GET", "/v1/cut")

    token = re.search(r"/_ssefix/#token=(\S+)", client.log())[1]
    assert b"inspector/main.js" in client.request("GET", "/_ssefix/").body
    comparison = client.request(
        "GET", "/_ssefix/inspector/requests/1", None, {"x-ssefix-token": token}
    )
    assert "role" in comparison.json["rules"]

    connection = client.open(model="slow")
    read_until(connection.getresponse(), b'"No"')
    connection.close()
    wait_for(lambda: server.closed_by_proxy and "outcome=client_left" in client.log())

    client.process.terminate()
    client.process.wait(PATIENCE)
    assert "Traceback" not in client.log()


def test_a_test_client_may_use_a_new_event_loop_for_each_request(server):
    client = TestClient(ssefix.create_app(upstream=server.url))
    for _ in range(3):
        assert client.get("/v1/models").json() == {"path": "/v1/models"}
        assert Heard(client.post(CHAT, json=chat_body()).content).content == "Noon"


def test_it_outlives_a_lifespan_and_declines_websockets(server):
    app = ssefix.create_app(server.url)
    for _ in range(2):
        with TestClient(app) as client:
            assert client.post(CHAT, json=chat_body()).status_code == 200
            with pytest.raises(WebSocketDisconnect), client.websocket_connect("/v1/realtime"):
                pass


def test_a_prefix_that_the_server_has_already_cut_off_is_not_cut_again(server):
    client = TestClient(ssefix.create_app(server.url), root_path="/v")
    assert client.get("/v1/models").json() == {"path": "/v1/models"}


def test_an_argument_turns_the_variables_off(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSEFIX_PROFILE", "off")
    monkeypatch.setenv("SSEFIX_PORT", "tcp://10.0.0.1:80")
    file = tmp_path / "ssefix.toml"
    file.write_text(f'[upstreams.a]\nurl = "{server.url}"')
    monkeypatch.setenv("SSEFIX_CONFIG", str(file))

    def is_repaired(app):
        return b'"role"' in TestClient(app).post(CHAT, json=chat_body()).content

    assert not is_repaired(ssefix.create_app())
    assert is_repaired(ssefix.create_app(config=str(file)))


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ({}, {}, "SSEFIX_UPSTREAM"),
        ({"upstream": "ftp://a"}, {}, "the scheme must be"),
        ({"config": "missing.toml"}, {}, "cannot read the file"),
        ({}, {"SSEFIX_UPSTREAM": "a", "SSEFIX_RESPONSES": "maybe"}, "SSEFIX_RESPONSES"),
        ({}, {"SSEFIX_UPSTREAM": "a", "SSEFIX_RULES": "think_tag"}, "think_tags"),
    ],
)
def test_a_wrong_setting_names_its_cause(monkeypatch, arguments, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ssefix.ConfigError, match=cause):
        ssefix.create_app(**arguments)


def test_the_public_api_is_what_the_docs_list():
    assert ssefix.__all__ == ["AsyncTransport", "ConfigError", "Transport", "create_app"]
