"""Upstreams that are reached through a proxy or a unix socket."""

import base64
import contextlib
from pathlib import Path

import pytest

from proxy.config.checking import ConfigError
from proxy.config.loading import build
from tests.support.events import END, ROLE, text
from tests.support.sockets import UnixUpstream, free_port, read_until, ssefix, wait_for
from tests.support.strict_client import Heard

ROLELESS = text("No", "on") + END


@pytest.fixture
def on_socket(stack, proxy, socket_path):
    def start(script):
        server = stack.enter_context(contextlib.closing(UnixUpstream(socket_path, script)))
        return server, proxy("http://llama.invalid", f'socket = "{socket_path}"')

    return start


def test_a_stream_from_a_socket_is_repaired(on_socket):
    server, client = on_socket(lambda asked: asked.write(ROLELESS))
    assert client.hear().content == "Noon"
    (seen,) = server.requests
    assert (seen.path, seen.headers["host"]) == ("/v1/chat/completions", "llama.invalid")


def test_a_client_that_leaves_closes_the_socket(on_socket):
    server, client = on_socket(lambda asked: (asked.write(ROLE + text("No")), asked.hang()))
    connection = client.open()
    read_until(connection.getresponse(), b'"No"')
    connection.close()
    assert wait_for(lambda: server.closed_by_proxy)


def test_a_cut_on_a_socket_keeps_what_came_before_it(on_socket):
    _, client = on_socket(lambda asked: (asked.write(ROLE + text("No")), asked.cut()))
    heard = Heard(client.chat().body)
    assert (heard.content, heard.error["code"]) == ("No", "stream_cut")


def test_a_missing_socket_is_named(proxy, socket_path):
    response = proxy("http://llama.invalid", f'socket = "{socket_path}"').chat()
    assert response.status == 502
    assert f"the socket {socket_path}: no such file or directory" in response.message


def test_a_proxy_gets_the_whole_url_and_its_password_and_no_connection_twice(upstream, proxy):
    forwarder = upstream(ROLELESS)
    address = forwarder.url.replace("//", "//me:secret@")
    client = proxy("http://llama.invalid:8080", f'proxy = "{address}"')
    assert client.hear().content == "Noon"
    for _ in range(2):
        client.request("GET", "/v1/files", b"a body that the server may leave unread")
    first, second, third = forwarder.requests
    assert first.path == "http://llama.invalid:8080/v1/chat/completions"
    assert base64.b64decode(first.headers["proxy-authorization"].split()[1]) == b"me:secret"
    assert second.port != third.port


def test_a_dead_proxy_is_named_without_its_password(proxy, caplog, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    table = f'proxy = "me:secret@{address}/"'
    message = proxy("http://llama.invalid", table).chat().message
    assert f"through the proxy http://{address}: connection refused" in message

    file = tmp_path / "c.toml"
    file.write_text(f'[upstreams.a]\nurl = "a"\n{table}')
    listing = ssefix("check", file).out
    assert address in listing
    assert "secret" not in message + caplog.text + listing


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"proxy": "a:1", "socket": "b"}, "exclude each other"),
        ({"proxy": "ftp://me:secret@a"}, "the scheme must be"),
        ({"proxy": "http://me:secret@a:port"}, "not valid"),
        ({"proxy": "http://"}, "not valid"),
    ],
)
def test_a_bad_setting_names_its_cause(table, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        build({"upstreams": {"a": {"url": "a", **table}}})
    assert "secret" not in str(error.value)


def test_a_relative_socket_starts_at_the_configs_folder():
    config = build({"upstreams": {"a": {"url": "a", "socket": "unix:run/a.sock"}}}, Path("/etc"))
    assert config.first.tunnel.socket == "/etc/run/a.sock"
