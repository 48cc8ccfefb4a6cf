"""A scripted upstream and the real proxy, on loopback."""

import asyncio
import contextlib
import http.client
import json
import logging
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from click.testing import CliRunner

from proxy.cli import main
from proxy.config.loading import build
from proxy.config.tunnel import Tunnel
from proxy.serving import server
from proxy.serving.app import App
from proxy.serving.http.upstream import httpx_transport
from proxy.serving.telemetry.log import log
from tests.support.offline import as_bytes
from tests.support.strict_client import Heard

PATIENCE = 20  # seconds before a wait counts as a hang; no test asserts on speed
CHAT = "/v1/chat/completions"
SSEFIX = [sys.executable, "-m", "proxy"]
ROOT = Path(__file__).parents[2]


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    value = condition()
    while not value:
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
        value = condition()
    return value


def free_port():
    """A port where nothing listens, and which no other test is given while a server starts on it.

    A connection that the listener closes first stays in TIME_WAIT. For that minute the kernel
    hands the port to nobody, though a server that asks for it by number can have it.
    """
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            accepted, _ = listener.accept()
            accepted.close()
    return address[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Asked(BaseHTTPRequestHandler):
    """One request at the upstream, and the means to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self._read_body()
        self.started = False
        self.ended = False
        self.server.requests.append(Seen(self))
        with contextlib.suppress(ConnectionError):
            self.server.script(self)
            if self.started and not self.ended:
                self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_OPTIONS = do_PUT = do_POST

    @property
    def json(self):
        return json.loads(self.body)

    def start(self, status=200, headers=None):
        self.started = True
        self.send_response_only(status)
        sent = {"content-type": "text/event-stream", **(headers or {})}
        sent["transfer-encoding"] = "chunked"
        for name, value in sent.items():
            self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        if not self.started:
            self.start()
        data = as_bytes(data)
        if data:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def answer(self, body, status=200, headers=None):
        self.start(status, {"content-type": "application/json", **(headers or {})})
        self.write(json.dumps(body) if isinstance(body, dict) else body)

    def cut(self):
        self.ended = self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def hang(self):
        """Say nothing more until the proxy closes the connection."""
        self.ended = self.close_connection = True
        if select.select([self.connection], [], [], 2 * PATIENCE)[0]:
            self.server.closed_by_proxy.append(self.path)

    def log_message(self, *_):
        pass

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        parts = []
        while True:
            size = int(self.rfile.readline(), 16)
            if not size:
                break
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)


class Seen:
    def __init__(self, asked):
        self.method = asked.command
        self.path = asked.path
        self.headers = asked.headers
        self.body = asked.body
        self.port = asked.client_address[1]

    @property
    def json(self):
        return json.loads(self.body)


class Upstream(ThreadingHTTPServer):
    """`script` gets each `Asked`; a string is the stream to answer everything with."""

    request_queue_size = 512

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Asked)
        self.script = script if callable(script) else lambda asked: asked.write(script)
        self.requests = []
        self.closed_by_proxy = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


class UnixUpstream(socketserver.ThreadingUnixStreamServer):
    """Like `Upstream`, on a unix socket."""

    daemon_threads = True

    def __init__(self, path, script):
        super().__init__(str(path), AskedOnUnixSocket)
        self.script = script
        self.requests = []
        self.closed_by_proxy = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class AskedOnUnixSocket(Asked):
    disable_nagle_algorithm = False

    def setup(self):
        self.client_address = ("", 0)
        super().setup()


class Client:
    def __init__(self, port, prefix=""):
        self.port = port
        self.prefix = prefix
        self.url = f"http://127.0.0.1:{port}{prefix}"

    def send(self, method, path, body=None, headers=None):
        """The connection, with the request sent and the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        is_json = isinstance(body, dict)
        labels = {"content-type": "application/json"} if is_json else {}
        payload = json.dumps(body) if is_json else body
        connection.request(method, self.prefix + path, payload, labels | (headers or {}))
        return connection

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            response.body = response.read()
        with contextlib.suppress(ValueError, KeyError, TypeError):
            response.json = json.loads(response.body)
            response.message = response.json["error"]["message"]
        return response

    def open(self, headers=None, **members):
        return self.send("POST", CHAT, chat_body(**members), headers)

    def chat(self, headers=None, **members):
        return self.request("POST", CHAT, chat_body(**members), headers)

    def hear(self, **members):
        response = self.chat(**members)
        assert response.status == 200, response.body
        return Heard(response.body, "stream_options" in members)


def chat_body(**members):
    return {
        "model": "m",
        "stream": True,
        "messages": [{"role": "user", "content": "When is high tide?"}],
        **members,
    }


def read_until(response, needle):
    data = b""
    while needle not in data:
        more = response.read1()
        data += more
        assert more, f"the stream ended without {needle!r}: {data!r}"
    return data


@contextlib.contextmanager
def in_thread(manager):
    """Enter an async context manager on a loop of its own; yield its value and the loop."""
    entered = []

    async def hold():
        async with manager as value:
            stop = asyncio.Event()
            entered.append((value, asyncio.get_running_loop(), stop))
            await stop.wait()

    thread = threading.Thread(target=lambda: server.run(hold()), daemon=True)
    thread.start()
    value, loop, stop = wait_for(lambda: entered and entered[0])
    try:
        yield value, loop
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(PATIENCE)


@contextlib.contextmanager
def proxy_in_thread(toml):
    document = tomllib.loads(toml)
    document["server"] = {"port": 0, "drain_seconds": 0, **document.get("server", {})}
    with in_thread(server.running_proxy(build(document))) as ((_, url), loop):
        client = Client(int(url.rpartition(":")[2]))
        client.loop = loop
        yield client


@contextlib.contextmanager
def plain_proxy_in_thread(toml):
    """Without the two shortcuts: on uvicorn's own protocol class, and httpx's own transport."""
    with mock.patch("proxy.serving.http.upstream.PoolTransport", lambda: httpx_transport(Tunnel())):
        app = App(build(tomllib.loads(toml)), is_standalone=True)
    with in_thread(server.listening(app)) as (url, _):
        yield Client(int(url.rpartition(":")[2]))


@contextlib.contextmanager
def proxy_process(log_file, *arguments, env=None, port=None, command=SSEFIX, cwd=ROOT):
    """`ssefix serve`, as a user starts it."""
    client = Client(port or free_port())
    with open(log_file, "a") as output:
        line = [*command, "serve", *map(str, arguments), "--port", str(client.port)]
        client.process = subprocess.Popen(
            line, stdout=output, stderr=output, env=os.environ | (env or {}), cwd=cwd
        )
    client.log = log_file.read_text
    try:
        wait_for(lambda: is_listening(client.port) or client.process.poll() is not None)
        assert client.process.poll() is None, log_file.read_text()
        yield client
    finally:
        client.process.kill()
        client.process.wait()


def ssefix(*arguments, stdin=None, env=None):
    """A command, in this process: starting an interpreter takes longer than most tests."""
    runner = CliRunner(env={"COLUMNS": "200", **(env or {})})
    root = logging.getLogger()
    with (
        mock.patch.object(root, "handlers", []),
        mock.patch.object(log, "level", log.level),
        contextlib.chdir(ROOT),
    ):
        line = list(map(str, arguments))
        result = runner.invoke(main, line, as_bytes(stdin or b""), catch_exceptions=False)
    log.setLevel(log.level)  # clears the logger's cache
    return SimpleNamespace(
        returncode=result.exit_code,
        stdout=result.stdout_bytes,
        out=result.stdout,
        err=result.stderr,
    )
