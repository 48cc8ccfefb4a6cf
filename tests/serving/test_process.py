"""`ssefix serve` as a process: its flags, signals, reloads, log and metrics."""

import json
import os
import signal
import sys
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.events import END, NOON, ROLE, text
from tests.support.sockets import (
    PATIENCE,
    SSEFIX,
    free_port,
    is_listening,
    read_until,
    ssefix,
    wait_for,
)
from tests.support.strict_client import Heard


@pytest.fixture
def paused(upstream):
    """An upstream that stops in mid-answer until `go` is set."""
    go = threading.Event()

    def script(asked):
        asked.write(ROLE + text("No"))
        go.wait(PATIENCE)
        asked.write(text("on") + END)

    server = upstream(script)
    server.go = go
    yield server
    go.set()


def begin(client):
    response = client.open().getresponse()
    start = read_until(response, b"No")
    return lambda: Heard(start + response.read())


def config_for(server, more=""):
    return f'[upstreams.main]\nurl = "{server.url}"\n{more}\n'


def test_flags_beat_variables_which_beat_the_file(upstream, serve, tmp_path):
    in_file = upstream(ROLE + text("file") + END)
    in_variable = upstream(ROLE + text("variable") + END)
    in_flag = upstream(ROLE + text("flag") + END)
    (file := tmp_path / "c.toml").write_text(config_for(in_file))
    from_file = {"SSEFIX_CONFIG": str(file), "SSEFIX_PORT": "tcp://127.0.0.1:1"}
    both = from_file | {"SSEFIX_UPSTREAM": in_variable.url}
    clients = serve(env=from_file), serve(env=both), serve("--upstream", in_flag.url, env=both)
    assert [client.hear().content for client in clients] == ["file", "variable", "flag"]


def test_start_up_problems_get_one_clear_line(upstream):
    taken = upstream("").server_port
    for arguments, said in [
        ((), "name a server with --upstream"),
        (("--upstream", "localhost:1", "--port", taken), "Address already in use"),
        (("--upstream", "localhost:1", "--profile", "granit"), "did you mean 'granite'?"),
        (("--config", "absent.toml"), "absent.toml: cannot read the file"),
    ]:
        done = ssefix("serve", *arguments)
        assert (done.returncode, done.err.count("\n")) == (2, 1) and said in done.err


def test_on_sigterm_an_open_stream_runs_on_while_new_ones_are_refused(paused, serve):
    rest = begin(client := serve("--upstream", paused.url))
    client.process.terminate()
    wait_for(lambda: not is_listening(client.port))
    paused.go.set()
    assert (rest().message, client.process.wait(PATIENCE)) == (Heard(NOON.encode()).message, 0)


def test_what_is_still_open_after_the_drain_ends_in_an_error(paused, serve, tmp_path):
    (file := tmp_path / "c.toml").write_text(config_for(paused, "[server]\ndrain_seconds = 0.2"))
    rest = begin(client := serve("--config", file))
    unstreamed = client.open(stream=False)
    wait_for(lambda: len(paused.requests) == 2)
    client.process.terminate()
    heard = rest()
    assert (heard.content, heard.finish, heard.error["code"]) == ("No", None, "shutting_down")
    assert (unstreamed.getresponse().status, client.process.wait(PATIENCE)) == (503, 0)


# On a busy machine, writing 16,000 pieces can take longer than the second that last words have.
WITH_TIME_FOR_LAST_WORDS = f"""
from proxy import cli
from proxy.serving import server
server._LAST_WORDS_SECONDS = {PATIENCE}
cli.main()
"""


def test_the_end_of_the_drain_takes_no_text_from_a_slow_client(upstream, serve, tmp_path):
    said = "".join(f"w{number:06d} " for number in range(16_000))
    padded = text(said).replace('"m"', f'"{"m" * 400}"')  # the pieces fill the kernel's buffer
    file = tmp_path / "c.toml"
    file.write_text(config_for(upstream(ROLE + padded + END), "[server]\ndrain_seconds = 0"))
    client = serve("--config", file, command=[sys.executable, "-c", WITH_TIME_FOR_LAST_WORDS])
    response = client.open().getresponse()
    start = read_until(response, b"w000000")
    time.sleep(0.5)  # for the buffer to fill
    client.process.terminate()
    wait_for(lambda: "stopping" in client.log())
    assert Heard(start + response.read()).message == ([(said, "", [], "stop")], None, False)


def test_a_second_signal_ends_the_drain(paused, serve, tmp_path):
    (file := tmp_path / "c.toml").write_text(config_for(paused, "[server]\ndrain_seconds = 600"))
    rest = begin(client := serve("--config", file))
    client.process.send_signal(signal.SIGINT)
    wait_for(lambda: "stopping" in client.log())
    client.process.send_signal(signal.SIGINT)
    assert (rest().error["code"], client.process.wait(PATIENCE)) == ("shutting_down", 0)


def in_place(file, content):
    file.write_text(content)


def by_rename(file, content):
    (draft := file.with_name("draft")).write_text(content)
    draft.rename(file)


def as_a_config_map(file, content):
    (version := file.with_name(f"..{len(os.listdir(file.parent))}")).mkdir()
    (version / file.name).write_text(content)
    (link := file.with_name("..data_tmp")).symlink_to(version.name)
    link.rename(file.with_name("..data"))
    if not file.is_symlink():
        file.symlink_to(f"..data/{file.name}")


@pytest.mark.parametrize("save", [in_place, by_rename, as_a_config_map])
def test_a_changed_file_is_reloaded_without_touching_open_streams(
    paused, upstream, serve, tmp_path, save
):
    (file := tmp_path / "etc" / "c.toml").parent.mkdir()
    save(file, config_for(paused))
    rest = begin(client := serve("--config", file))
    for count, word in enumerate(("first", "second"), 1):
        save(file, config_for(upstream(ROLE + text(word) + END)))
        wait_for(lambda: client.log().count("the config was reloaded") >= count)  # noqa: B023
        assert client.hear().content == word
    paused.go.set()
    assert rest().content == "Noon"


def test_sighup_reloads_and_a_bad_file_keeps_the_old_config(upstream, serve, tmp_path):
    (file := tmp_path / "c.toml").write_text(config_for(server := upstream(NOON)))
    client = serve("--config", file)
    client.hear()
    client.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "the config was reloaded" in client.log())
    by_rename(file, config_for(server, "rules.think_tag = true"))
    wait_for(lambda: "the old one stays" in client.log())
    assert "did you mean 'think_tags'?" in client.log() and client.hear().content == "Noon"


def test_the_limit_on_open_files_is_raised(upstream, serve, stack):
    server = upstream(lambda asked: (asked.write(ROLE + text("No")), asked.hang()))
    command = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh", *SSEFIX]
    client = serve("--upstream", server.url, command=command)
    responses = [stack.enter_context(client.open().getresponse()) for _ in range(60)]
    assert {response.status for response in responses} == {200}


def test_one_log_line_tells_a_requests_story_without_its_key_or_prompt(upstream, serve):
    client = serve("--upstream", upstream(text("Noon") + END).url, "--log-format", "json")
    response = client.chat({"authorization": "Bearer client-key"})
    wait_for(lambda: '"request"' in client.log())
    line = [json.loads(line) for line in client.log().splitlines()][-1]
    expected = {
        "upstream": "default",
        "model": "m",
        "status": 200,
        "outcome": "ok",
        "repairs": {"role": 1},
    }
    expected |= {"id": response.headers["x-request-id"], "finish": "stop"}
    assert line.items() >= expected.items()
    assert "first_token_ms" in line
    assert "client-key" not in client.log()
    assert "high tide" not in client.log()


def test_a_clients_text_stays_text_in_the_log(upstream, serve):
    def quotes_the_messages(asked):
        asked.answer({"error": f"cannot parse {asked.json['messages']}"}, 400)

    server = upstream(quotes_the_messages)
    client = serve("--upstream", server.url)
    traced = client.chat({"x-request-id": "trace-1"}, model="m\nfake\x1b[2J")
    assert traced.headers["x-request-id"] == "trace-1"
    line = wait_for(lambda: "id=trace-1" in client.log() and client.log().splitlines()[-1])
    assert r'model="m\nfake\u001b[2J"' in line and "high tide" not in line


def test_metrics_count_outcomes_streams_and_repairs_with_bounded_labels(paused, upstream, proxy):
    def samples():
        exposed = client.request("GET", "/_ssefix/metrics").body.decode()
        families = text_string_to_metric_families(exposed)
        return {
            (each.name, *each.labels.values()): each.value
            for family in families
            for each in family.samples
        }

    roleless = upstream(text("Noon") + END)
    table = f'models = ["m"]\n[upstreams.roleless]\nurl = "{roleless.url}"\nmodels = ["client-*"]'
    client = proxy(paused, table)
    client.hear(model="client-chosen")
    client.request("POST", "/client-chosen/chat/completions", b"{")
    rest = begin(client)
    expected = {
        ("ssefix_open_streams",): 1,
        ("ssefix_requests_total", "ok", "roleless"): 1,
        ("ssefix_requests_total", "refused", ""): 1,
        ("ssefix_repairs_total", "role", "roleless"): 1,
        ("ssefix_time_to_first_token_seconds_count", "roleless"): 1,
    }
    wait_for(lambda: samples().items() >= expected.items())
    paused.go.set()
    rest()
    wait_for(lambda: samples()["ssefix_open_streams",] == 0)
    assert "client-chosen" not in str(samples())


def test_health_is_about_the_proxy_and_readiness_about_its_upstreams(upstream, proxy):
    def statuses(target):
        client = proxy(target)
        return [client.request("GET", f"/_ssefix/{probe}").status for probe in ("health", "ready")]

    assert statuses(f"http://127.0.0.1:{free_port()}") == [200, 503]
    loading = upstream(lambda asked: asked.answer({"error": "Loading model"}, 503))
    assert statuses(loading) == [200, 503]
    assert statuses(upstream(lambda asked: asked.answer({"error": "no key"}, 401))) == [200, 200]
