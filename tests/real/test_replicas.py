"""deploy/nginx.conf, on real nginx."""

import threading

import pytest

from tests.real.servers import running
from tests.support.events import END, NOON, ROLE, text
from tests.support.sockets import PATIENCE, ROOT, free_port, is_listening, read_until, wait_for
from tests.support.strict_client import Heard

pytestmark = pytest.mark.real

KEYS = [{"authorization": f"Bearer client-{number}"} for number in range(20)]


@pytest.fixture
def nginx(stack, tmp_path):
    def start(*replica_ports):
        port, site = free_port(), (ROOT / "deploy/nginx.conf").read_text()
        for shown, real in zip((8787, 8788, 8789), (port, *replica_ports), strict=True):
            site = site.replace(f"127.0.0.1:{shown}", f"127.0.0.1:{real}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path .;" for kind in kinds)
        settings = "daemon off; master_process off; pid pid; events {} "
        settings += f"http {{ access_log off; {paths}\n{site} }}"
        (file := tmp_path / "nginx.conf").write_text(settings)
        line = ["nginx", "-p", tmp_path, "-e", "stderr", "-c", file]
        return stack.enter_context(running(line, port, tmp_path / "nginx.log"))

    return start


def test_restarting_one_of_two_replicas_loses_no_stream(upstream, serve, nginx):
    def script(asked):
        if asked.json["model"] == "slow":
            asked.write(ROLE + text("No"))
            go.wait(PATIENCE)
            asked.write(text("on") + END)
        else:
            asked.write(NOON)

    def open_streams(replica):
        metrics = replica.request("GET", "/_ssefix/metrics").body.decode()
        return float(metrics.partition("\nssefix_open_streams ")[2].split()[0])

    go, server = threading.Event(), upstream(script)
    old, other = serve("--upstream", server.url), serve("--upstream", server.url)
    front = nginx(old.port, other.port)
    responses = [front.open(key, model="slow").getresponse() for key in KEYS]
    starts = [read_until(response, b"No") for response in responses]
    assert 0 < open_streams(old) == 20 - open_streams(other) < 20

    old.process.terminate()
    wait_for(lambda: not is_listening(old.port))
    meanwhile = [Heard(front.chat(key).body) for key in KEYS]
    serve("--upstream", server.url, port=old.port)
    afterwards = [Heard(front.chat(key).body) for key in KEYS]
    go.set()
    throughout = [
        Heard(start + response.read()) for start, response in zip(starts, responses, strict=True)
    ]
    endings = {(heard.content, heard.finish) for heard in (*meanwhile, *afterwards, *throughout)}
    assert endings == {("Noon", "stop")}
    assert old.process.wait(PATIENCE) == 0


def test_a_stored_conversation_goes_on_at_its_own_replica(upstream, serve, nginx):
    arguments = ["--upstream", upstream(NOON).url, "--responses", "bridge"]
    front = nginx(serve(*arguments).port, serve(*arguments).port)
    request = {"model": "m", "input": "When?"}
    for key in KEYS:
        first = front.request("POST", "/v1/responses", request, key).json
        follow_up = request | {"previous_response_id": first["id"]}
        assert front.request("POST", "/v1/responses", follow_up, key).status == 200
