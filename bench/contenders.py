"""Starts each proxy in front of the benchmark's upstream, and reads what it uses from /proc."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

# Makes a proxy's command line from the upstream's URL, a port and a folder.
Contender = Callable[[str, int, Path], list[str]]

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one

_USUAL_OPEN_FILES = 1024
_NGINX = """
daemon off;
worker_processes 1;
pid pid;
worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_buffer_size 1m;
  client_body_temp_path .;
  proxy_temp_path .;
  fastcgi_temp_path .;
  uwsgi_temp_path .;
  scgi_temp_path .;
  server {
    listen 127.0.0.1:%d;
    location / { proxy_pass %s; proxy_http_version 1.1; proxy_buffering off; }
  }
}
"""


def ssefix(*flags: str) -> Contender:
    limited = ["sh", "-c", f'ulimit -Sn {_USUAL_OPEN_FILES} && exec "$@"', "sh"]
    serve = [*limited, sys.executable, "-m", "proxy", "serve", *flags]
    return lambda upstream, port, _: [*serve, "--upstream", upstream, "--port", str(port)]


def under_uvicorn() -> Contender:
    """`create_app` on a stock server, so without the shortcut to the client's socket."""

    def command(upstream: str, port: int, folder: Path) -> list[str]:
        uvicorn = [sys.executable, "-m", "uvicorn", "--factory", "ssefix:create_app"]
        return ["env", f"SSEFIX_UPSTREAM={upstream}", *uvicorn, "--port", str(port)]

    return command


def program(path: str) -> Contender:
    """Another build of ssefix."""
    return lambda upstream, port, _: [path, "serve", "--upstream", upstream, "--port", str(port)]


def nginx(program: str) -> Contender:
    def command(upstream: str, port: int, folder: Path) -> list[str]:
        file = folder / "nginx.conf"
        file.write_text(_NGINX % (port, upstream))
        return [program, "-p", str(folder), "-e", "stderr", "-c", str(file)]

    return command


def litellm(program: str) -> Contender:
    def command(upstream: str, port: int, folder: Path) -> list[str]:
        model = {"model": "openai/m", "api_base": f"{upstream}/v1", "api_key": "any"}
        config = {
            "model_list": [{"model_name": "m", "litellm_params": model}],
            "general_settings": {"master_key": KEY},
        }
        file = folder / "litellm.yaml"
        file.write_text(json.dumps(config))
        offline = ["env", "LITELLM_LOCAL_MODEL_COST_MAP=True"]
        address = ["--host", "127.0.0.1", "--port", str(port)]
        return [*offline, program, "--config", str(file), *address]

    return command


@dataclass
class Running:
    port: int
    process: subprocess.Popen[bytes] | None = None  # None: the clients talk to the upstream itself

    @property
    def cpu_seconds(self) -> float:
        threads = (file for folder in self._folders() for file in folder.glob("task/*/schedstat"))
        return sum(int(file.read_text().split()[0]) for file in threads) / 1e9

    @property
    def mib(self) -> float:
        return self._memory("VmRSS:")

    @property
    def peak_mib(self) -> float:
        return self._memory("VmHWM:")

    @property
    def open_files(self) -> int:
        return sum(len(os.listdir(folder / "fd")) for folder in self._folders())

    def _memory(self, key: str) -> float:
        kib = 0
        for folder in self._folders():
            _, _, after_key = (folder / "status").read_text().partition(key)
            kib += int(after_key.split()[0])
        return kib / 1024

    def _folders(self) -> Iterator[Path]:
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if self.process and os.getpgid(int(folder.name)) == self.process.pid:
                    yield folder


@contextlib.contextmanager
def started(contender: Contender | None, upstream_port: int) -> Iterator[Running]:
    if contender is None:
        yield Running(upstream_port)
        return
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        line = contender(f"http://127.0.0.1:{upstream_port}", port, Path(folder))
        process = subprocess.Popen(
            line, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            yield Running(port, process)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
