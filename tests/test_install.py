"""Installs into new environments outside the checkout.

The Dockerfile's steps run without Docker.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.asgi_servers import SERVERS, hosted
from tests.support.browser import browser, inspector_address
from tests.support.events import END, text
from tests.support.python_page import CLIENT_EXAMPLES, aimed_at, faulty_server
from tests.support.sockets import PATIENCE, ROOT, Client, free_port, is_listening, wait_for

pytestmark = pytest.mark.install

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def run(*line, **more):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def as_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # from the source distribution
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [as_wheel, as_git_url])
def test_an_installed_copy_runs_the_demo_and_serves(tmp_path, upstream, serve, source):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    run(programs / "pip", "install", "--constraint", ROOT / "constraints.txt", source(tmp_path))
    assert "first_token_echo dropped the copy" in run(programs / "ssefix", "demo", cwd=tmp_path)
    url = upstream(text("Noon") + END).url
    client = serve("--upstream", url, "--inspect", command=[programs / "ssefix"], cwd=tmp_path)
    assert client.hear().content == "Noon"
    with browser() as chromium:
        (page := chromium.new_page()).goto(inspector_address(client))
        page.locator("#requests button").click()
        expect(page.locator(".pane.after")).to_contain_text("Noon")


def test_an_installed_wheel_is_a_typed_library_and_an_app_for_other_servers(tmp_path, upstream):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    packages = [as_wheel(tmp_path), "fastapi", "hypercorn", "openai"]
    run(python, "-m", "pip", "install", "--constraint", ROOT / "constraints.txt", *packages)
    server = upstream(faulty_server)

    for name in SERVERS:
        with hosted(name, python, tmp_path, SSEFIX_UPSTREAM=server.url) as client:
            assert client.hear().content == "Noon\n", name

    for example in CLIENT_EXAMPLES:
        script = tmp_path / "example.py"
        script.write_text(aimed_at(example, server))
        assert run(python, script, cwd=tmp_path, env={"HOME": str(tmp_path)}) == "Noon\n"

    script.write_text('import ssefix\nssefix.Transport(profile="ovai")\nssefix.Transport(api=1)')
    line = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, script.name]
    checked = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"example.py:(\d+): error", checked.stdout) == ["3"]


def test_the_dockerfiles_install_step_command_and_health_check(tmp_path, upstream, stack):
    (context := tmp_path / "src").mkdir()
    for *sources, _ in (line.split() for line in instruction("COPY") if "--from" not in line):
        for source in sources:
            assert f"!{source}\n" in (ROOT / ".dockerignore").read_text()
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
                ROOT / source, context / source
            )
    prefix = tmp_path / "opt"
    step = (
        instruction("RUN")[0]
        .replace("/opt/ssefix", str(prefix))
        .replace("python ", f"{sys.executable} ", 1)
    )
    run("sh", "-c", step, cwd=context)
    shutil.rmtree(context)

    client = Client(free_port())
    env = dict(pair.split("=") for pair in instruction("ENV")[0].split())
    assert (env["SSEFIX_HOST"], instruction("USER")) == ("0.0.0.0", ["10001"])
    # A test listens on loopback only.
    env |= {
        "PATH": f"{prefix}/bin:{os.defpath}",
        "SSEFIX_HOST": "127.0.0.1",
        "SSEFIX_PORT": str(client.port),
    }
    env |= {"SSEFIX_UPSTREAM": upstream(text("Noon") + END).url}
    command = json.loads(instruction("ENTRYPOINT")[0]) + json.loads(instruction("CMD")[0])
    health_check = json.loads(instruction("HEALTHCHECK")[0].partition(" CMD ")[2])

    def is_healthy():
        return (
            subprocess.run(health_check, env=env, cwd=tmp_path, capture_output=True).returncode == 0
        )

    assert not is_healthy()
    process = stack.enter_context(subprocess.Popen(command, env=env, cwd=tmp_path))
    stack.callback(process.kill)
    wait_for(lambda: is_listening(client.port))
    assert is_healthy() and client.hear().content == "Noon"
    process.terminate()
    assert process.wait(PATIENCE) == 0
