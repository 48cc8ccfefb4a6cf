"""`create_app` under the servers that people know, each in a process of its own."""

import contextlib
import os
import subprocess

from tests.support.sockets import Client, free_port, is_listening, wait_for

APP = """
import ssefix
from fastapi import FastAPI

app = ssefix.create_app()
site = FastAPI()
site.mount("/my/llm", app)
"""
# The arguments of python -m, and the prefix below which the app then is.
SERVERS = {
    "uvicorn": ("uvicorn hosted:app --lifespan on --port {port}", ""),
    "uvicorn without lifespan": ("uvicorn hosted:app --lifespan off --port {port}", ""),
    "hypercorn": ("hypercorn hosted:app --workers 0 --bind 127.0.0.1:{port}", ""),
    "a FastAPI mount": ("uvicorn hosted:site --port {port}", "/my/llm"),
}


@contextlib.contextmanager
def hosted(name, python, folder, **variables):
    command, prefix = SERVERS[name]
    client = Client(free_port(), prefix)
    (folder / "hosted.py").write_text(APP)
    log = folder / "hosted.log"
    client.log = log.read_text
    line = [python, "-m", *command.format(port=client.port).split()]
    with log.open("w") as output:
        client.process = subprocess.Popen(
            line, stdout=output, stderr=output, cwd=folder, env=os.environ | variables
        )
    try:
        wait_for(lambda: is_listening(client.port) or client.process.poll() is not None)
        assert client.process.poll() is None, log.read_text()
        yield client
    finally:
        client.process.kill()
        client.process.wait()
