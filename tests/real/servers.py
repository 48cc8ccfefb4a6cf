"""Real llama.cpp and Ollama, from `.cache`, with puppet models."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from tests.real.puppet import write_puppet
from tests.support.sockets import ROOT, Client, free_port, is_listening, wait_for

TEMPLATES = Path(__file__).with_name("templates")

THOUGHT = "The user says hello."
ANSWER = ["Hello", "!", " How", " can", " I", " help", "?"]
_THINKING = [" user", " says", " hello", ".", "</think>"]
_CALL = ["name", '": "', "get", "_weather", '", "', "arguments", '": {"', "city", '": "Par', "is"]
_SECOND_CALL = [
    '\n<tool_call>\n{"name": "get_weather", ',
    '"arguments": {"city": "Hull"}}',
    "\n</tool_call>",
]
SCRIPTS = {
    "granite": ["<", "think", ">The", *_THINKING, "<response", ">", *ANSWER, "</", "response>"],
    "granite-tool": ["<|tool_call|>", '[{"', *_CALL, '"}}', "]"],
    "tool": ["<tool_call>", '\n{"', *_CALL, '"}}\n', "</tool_call>"],
    "text-then-tool": [
        "Let",
        " me",
        " look.",
        "<tool_call>",
        '\n{"',
        *_CALL,
        '"}}\n',
        "</tool_call>",
    ],
    "two-tools": ["<tool_call>", '\n{"', *_CALL, '"}}\n', "</tool_call>", *_SECOND_CALL],
    # A format that the template does not have.
    # After a tool's result, the prompt ends in <|im_end|>.
    "leak": [
        "<|tool_call>",
        "call:",
        "get",
        "_weather",
        "{city:",
        '<|"|>Par',
        'is<|"|>',
        "}<tool_call|>",
        "<|im_end|>",
        *ANSWER,
    ],
    "reasoning": ["<think>", "The", *_THINKING, "\n\n", *ANSWER],
}


@contextlib.contextmanager
def running(line, port, log, env=None):
    with open(log, "a") as output:
        process = subprocess.Popen(
            list(map(str, line)), stdout=output, stderr=output, env=env, start_new_session=True
        )
    client = Client(port)
    client.process, client.log = process, log.read_text
    try:
        wait_for(lambda: is_listening(port) or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()
        yield client
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its runners or workers
        process.wait()


@contextlib.contextmanager
def llamacpp(folder, build, script, checks=None):
    """`checks` is a template that goes ahead of the script's own, and refuses some requests."""
    port = free_port()
    line = [
        ROOT / f".cache/llama.cpp-{build}/bin/llama-server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    line += [
        "-m",
        write_puppet(folder / f"{port}.gguf", SCRIPTS[script]),
        "-t",
        1,
        "-c",
        4096,
        "--jinja",
    ]
    template = "granite.jinja" if script.startswith("granite") else "hermes.jinja"
    parts = [checks, template] if checks else [template]
    if script == "leak":
        parts.append("after_result.jinja")
    file = folder / f"{port}.jinja"
    file.write_text("".join((TEMPLATES / part).read_text() for part in parts))
    line += ["--reasoning-format", "deepseek", "--chat-template-file", file]
    with running(line, port, folder / f"{port}.log") as server:
        wait_for(lambda: server.request("GET", "/health").status == 200, 60)
        yield server


@contextlib.contextmanager
def empty_ollama(folder):
    """Its `create` adds a model."""
    program = ROOT / ".cache/ollama-0.24.0/bin/ollama"
    port = free_port()
    env = os.environ | {
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_MODELS": str(folder / "store"),
    }

    def create(name, weights, template, *options, threads=1):
        text = (TEMPLATES / template).read_text()
        file = folder / "Modelfile"
        file.write_text(f'FROM {weights}\nPARAMETER num_thread {threads}\nTEMPLATE """{text}"""')
        line = [program, "create", name, "-f", file, *options]
        subprocess.run(line, env=env, check=True, capture_output=True)

    with running([program, "serve"], port, folder / "ollama.log", env) as server:
        server.create = create
        yield server


@contextlib.contextmanager
def ollama(folder):
    """Serves each model under its script's name. `plain` takes no tools and does not think."""
    with empty_ollama(folder) as server:
        for name in ("tool", "reasoning", "leak", "text-then-tool"):
            server.create(name, write_puppet(folder / f"{name}.gguf", SCRIPTS[name]), "ollama.tmpl")
        server.create("plain", folder / "tool.gguf", "chatml.tmpl")
        yield server
