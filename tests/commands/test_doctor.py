"""`ssefix doctor`, against healthy and faulty servers."""

import itertools
import json
import tomllib

import pytest

from proxy.commands import stand_ins
from tests.support.events import DONE, ROLE, call, completion, finish, text, trailer, usage
from tests.support.sockets import CHAT, free_port, ssefix

pytestmark = pytest.mark.slow

TOKENS = ["A", " port", " is", " a", " safe", " place", "."]
ARGUMENTS = '{"city": "Paris"}'
WEATHER_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "get_weather", "arguments": ARGUMENTS},
}
UNSTREAMED = {"api": "openai-unstreamed"}


def model(
    tokens=lambda: TOKENS,
    as_streamed=lambda tokens: tokens,
    calls_tools=True,
    streamed_arguments=ARGUMENTS,
):
    """A healthy server, unless `as_streamed` damages its streams."""

    def script(asked):
        if asked.path == "/v1/models":
            return asked.answer({"data": [{"id": "nomic-embed-text"}, {"id": "m"}]})
        if asked.path != CHAT or asked.json["model"] != "m":
            return asked.answer({"error": "not found"}, 404)
        request = asked.json
        whole = tokens()
        is_calling = calls_tools and "tools" in request
        if is_calling:
            answer = []
            reason = "tool_calls"
            message = {"content": None, "tool_calls": [WEATHER_CALL]}
        else:
            answer = whole[: request.get("max_tokens")]
            reason = "stop" if answer == whole else "length"
            message = {"content": "".join(answer)}
        if not request["stream"]:
            return asked.answer(completion(message, reason, usage=usage(9, len(answer))))

        if is_calling:
            events = call(0, "c1", "get_weather", streamed_arguments)
        else:
            events = text(*as_streamed(answer))
        events += finish(reason)
        if "stream_options" in request:
            events += trailer(9, len(answer))
        return asked.write(ROLE + events + DONE)

    return script


def with_first_token_twice(tokens):
    return [tokens[0], *tokens]


def with_each_token_twice(tokens):
    doubled = []
    for token in tokens:
        doubled.extend([token, token])
    return doubled


@pytest.fixture
def doctor(tmp_path):
    def run(server, *arguments):
        file = tmp_path / "written.toml"
        url = getattr(server, "url", server)
        done = ssefix("doctor", url, "--json", "--write", file, *arguments)
        done.file = file
        if done.out:
            done.report = json.loads(done.out)
            done.cured = {finding["fault"]: finding["cured"] for finding in done.report["findings"]}
            done.settings = tomllib.loads(file.read_text())["upstreams"]["default"]
            del done.settings["url"]
        return done

    return run


def test_a_healthy_server_gets_a_config_with_no_rules(upstream, doctor, serve):
    server = upstream(model())
    done = doctor(server)
    assert (done.returncode, done.cured, done.settings, done.report["model"]) == (0, {}, {}, "m")
    assert "14 short chat requests, and at most 78" in done.err.splitlines()[1]
    assert {seen.json["temperature"] for seen in server.requests if seen.path == CHAT} == {0}
    assert serve("--config", done.file).hear().deltas == TOKENS


@pytest.mark.parametrize(
    ("make", "server", "faults", "settings"),
    [
        (stand_ins.localai, "LocalAI", {"first_token_echo", "final_replay"}, {}),
        (
            stand_ins.llamacpp,
            "llama.cpp",
            {"tag_fragment", "split_content"},
            {"profile": "granite"},
        ),
        (stand_ins.ovai, "OVAI", {"empty_stream"}, {"profile": "ovai"}),
    ],
)
def test_each_stand_ins_faults_are_found_and_its_config_cures_them(
    stand_in, doctor, serve, make, server, faults, settings
):
    done = doctor(stand_in(make))
    assert (done.returncode, done.settings) == (1, settings)
    assert done.report["server"].startswith(server)
    assert {fault for fault, cured in done.cured.items() if cured} >= faults
    assert all(finding["symptom"] and finding["evidence"] for finding in done.report["findings"])
    assert serve("--config", done.file).hear().content == "".join(stand_ins.ANSWER)


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        (model(as_streamed=with_first_token_twice), "first_token_echo"),
        (model(as_streamed=itertools.accumulate), "cumulative_content"),
        (model(lambda: ["<think>", "Hm", "</think>", *TOKENS]), "think_tags"),
        (model(lambda: [*TOKENS, "</s>"]), "special_tokens"),
    ],
)
def test_a_server_of_unknown_make_gets_just_the_rule_that_it_needs(upstream, doctor, script, rule):
    done = doctor(upstream(script))
    assert done.returncode == 1
    assert done.cured == {rule: True}
    assert done.settings == {"rules": {rule: True}}


def test_a_repeat_is_proven_though_each_prompts_first_answer_differs(upstream, doctor):
    def tokens():
        prompts = [seen.body.partition(b'"stream"')[0] for seen in server.requests]
        is_cached = len(prompts) > 1 and prompts[-1] == prompts[-2]
        if is_cached:
            return TOKENS
        return ["Cold", *TOKENS]

    server = upstream(model(tokens, with_first_token_twice))
    done = doctor(server)
    assert done.cured == {"first_token_echo": True}
    assert "differ" not in str(done.report["could_not_tell"])


@pytest.mark.parametrize(
    ("path", "page", "name"),
    [
        ("/api/version", {"version": "0.12.3"}, "Ollama 0.12.3"),
        ("/api/version", "Ollama is running", "OVAI"),
        ("/version", {"version": "v4.1.3 (abc)"}, "LocalAI v4.1.3 (abc)"),
        ("/version", {"version": "0.11.0"}, "a server with version 0.11.0"),
        ("/v1/models", {"data": [{"id": "m", "owned_by": "llamacpp"}]}, "llama.cpp"),
        ("/version", {}, "a server of unknown make"),
    ],
)
def test_the_server_is_named_by_its_pages(upstream, doctor, path, page, name):
    def script(asked):
        if asked.path == path:
            return asked.answer(page)
        return model()(asked)

    assert doctor(upstream(script)).report["server"] == name


def test_a_real_repeat_is_no_fault(upstream, doctor):
    assert doctor(upstream(model(lambda: ["ha", "ha", *TOKENS]))).cured == {}


def test_a_model_that_varies_or_calls_no_tool_is_no_fault(upstream, doctor):
    numbers = itertools.count()
    done = doctor(upstream(model(lambda: [str(next(numbers)), *TOKENS], calls_tools=False)))
    unknown = "\n".join(done.report["could_not_tell"])
    assert done.returncode == 0
    assert "the answers differ" in unknown
    assert "did not call the tool" in unknown


def test_a_fault_that_no_proxy_can_repair_is_called_so(upstream, doctor):
    done = doctor(upstream(model(as_streamed=lambda tokens: ["\ufffd", *tokens[1:]])))
    (finding,) = done.report["findings"]
    assert finding["fault"] == "garbled_characters"
    assert finding["cure"]["kind"] == "none"


def test_a_probe_that_crashes_the_server_is_a_finding_and_comes_last(upstream, doctor):
    def fragile(asked):
        if asked.path == CHAT and asked.json["stream"] and "tools" in asked.json:
            server.script = lambda asked: asked.cut()
            asked.write(ROLE)
            asked.cut()
        else:
            model()(asked)

    server = upstream(fragile)
    done = doctor(server)
    assert (done.returncode, list(done.cured), done.settings) == (1, ["crash"], UNSTREAMED)
    assert sum(seen.path == CHAT for seen in server.requests) == 14


def test_the_report_for_people_has_symptom_evidence_and_cure(upstream):
    server = upstream(model(lambda: ["<think>", "\x1b[2J[red]", "</think>", *TOKENS]))
    done = ssefix("doctor", server.url)
    assert "The answer starts with <think>" in done.out
    assert '{"content":"<think>"}' in done.out
    assert "Cure: rules.think_tags = true  [cured]" in done.out
    assert "\x1b" not in done.out


def test_what_keeps_it_from_probing_gets_one_line_and_status_2(upstream, doctor):
    locked = upstream(lambda asked: asked.answer({"error": "Invalid API Key"}, 401))
    healthy = upstream(model())
    unknown_model = "does not know the model 'absent'; it lists nomic-embed-text, m"
    for arguments, message in [
        ((f"127.0.0.1:{free_port()}",), "connection refused"),
        ((locked,), "needs a key; give it with --api-key"),
        ((locked, "--api-key", "wrong"), "refused the key"),
        ((healthy, "--model", "absent"), unknown_model),
    ]:
        done = doctor(*arguments)
        (error,) = [line for line in done.err.splitlines() if line.startswith("ssefix: ")]
        assert message in error
        assert done.returncode == 2
        assert not done.file.exists()


def test_write_replaces_a_file_only_when_asked_and_stores_no_key(upstream, doctor, tmp_path):
    (tmp_path / "written.toml").write_text("mine")
    server = upstream(model())
    done = doctor(server)
    assert (done.returncode, done.file.read_text(), server.requests) == (2, "mine", [])
    done = doctor(server, "--force", "--api-key", "secret-key")
    assert done.returncode == 0
    assert "secret-key" not in done.file.read_text() + done.out + done.err
    assert server.requests[-1].headers["authorization"] == "Bearer secret-key"


def failing(when, status):
    """A healthy server, but for the chat requests that `when` picks by their number and body."""
    numbers = itertools.count(1)

    def script(asked):
        if asked.path == CHAT and when(next(numbers), asked.json):
            return asked.answer({"error": "not now"}, status)
        return model()(asked)

    return script


def rewriting(edit, headers=None):
    """A healthy server whose streams' bytes pass through `edit`."""

    def script(asked):
        if asked.path == CHAT and asked.json["stream"]:
            write = asked.write
            asked.start(headers=headers)
            asked.write = lambda body: write(edit(body))
        model()(asked)

    return script


def without_finishes(body):
    for reason in ("stop", "length", "tool_calls"):
        body = body.replace(finish(reason), "")
    return body


@pytest.mark.parametrize(
    ("script", "fault", "settings"),
    [
        (model(as_streamed=with_each_token_twice), "stream_differs", UNSTREAMED),
        (model(streamed_arguments='{"city":Paris"}'), "arguments_damaged", UNSTREAMED),
        (
            failing(lambda _, body: body["stream"] and "tools" in body, 400),
            "stream_fails",
            UNSTREAMED,
        ),
        (
            failing(lambda _, body: "stream_options" in body, 422),
            "stream_options_refused",
            {"request": {"drop": ["stream_options"]}},
        ),
        (rewriting(lambda body: body.replace(DONE, "")), "done_missing", {}),
        (rewriting(str, {"content-type": "application/json"}), "not_an_event_stream", {}),
        (rewriting(without_finishes), "finish_reason", {}),
    ],
)
def test_each_fault_is_one_finding_with_the_smallest_cure(
    upstream, doctor, script, fault, settings
):
    done = doctor(upstream(script))
    assert (done.returncode, done.cured, done.settings) == (1, {fault: True}, settings)


@pytest.mark.parametrize(
    "when",
    [lambda number, _: number == 2, lambda _, body: body.get("tools")],
    ids=["once", "tools"],
)
def test_a_passing_error_or_a_lack_of_tools_is_no_fault(upstream, doctor, when):
    done = doctor(upstream(failing(when, 500)))
    assert (done.returncode, done.settings) == (0, {})


@pytest.mark.parametrize("status", [429, 500])
def test_a_server_that_stops_answering_is_not_called_healthy(upstream, doctor, status):
    done = doctor(upstream(failing(lambda number, _: 2 < number < 6, status)))
    assert done.returncode == 2
    assert f"failed with status {status}: not now" in done.err


@pytest.mark.parametrize("arguments", [(), ("--model", "m")])
def test_a_server_that_is_loading_has_not_crashed(upstream, doctor, arguments):
    done = doctor(upstream(lambda asked: asked.answer({"error": "Loading model"}, 503)), *arguments)
    assert done.returncode == 2
    assert "Loading model" in done.err


def test_the_shown_config_has_the_urls_query_but_not_its_key(upstream, doctor):
    def ignores_query(asked):
        asked.path = asked.path.partition("?")[0]
        model()(asked)

    done = doctor(upstream(ignores_query).url + "?v=1&key=secret")
    assert '/v1?v=1&key=***"' in done.report["config"]
    assert "key=secret" in done.file.read_text()


def test_refusals_are_named_with_their_mends(upstream, doctor):
    def script(asked):
        if asked.path != CHAT:
            return model()(asked)
        roles = [message["role"] for message in asked.json["messages"]]
        if "developer" in roles:
            return asked.answer({"error": "Unexpected message role."}, 400)
        if "system" in roles[1:]:
            return asked.answer({"error": "System message must be at the beginning."}, 500)
        if "tool" in roles:
            return asked.answer({"error": "No tools here."}, 400)
        return model()(asked)

    done = doctor(upstream(script))
    assert done.cured == {"developer_role": True, "system_first": True, "guessed_mends": True}
    assert done.settings == {}


def test_a_refusal_of_stream_options_needs_no_setting(upstream, doctor):
    def script(asked):
        if b"stream_options" in asked.body:
            return asked.answer({"error": "property 'stream_options' is unsupported"}, 400)
        return model()(asked)

    done = doctor(upstream(script))
    assert (done.cured, done.settings) == ({"unknown_fields": True}, {})


def test_a_rule_goes_under_its_model_where_the_server_has_several(upstream, doctor):
    thinks = model(lambda: ["<think>", "Hm", "</think>", *TOKENS])

    def script(asked):
        if asked.path == "/v1/models":
            return asked.answer({"data": [{"id": "m"}, {"id": "other"}]})
        return thinks(asked)

    done = doctor(upstream(script))
    assert done.settings == {"per_model": {"m": {"rules": {"think_tags": True}}}}
    assert done.report["not_probed"] == ["other"]
    assert done.cured["think_tags"] is True


def test_evidence_is_only_what_the_server_sent(upstream, doctor):
    done = doctor(upstream(model(lambda: ["<think>Hm</think>A port.<|im_end|>"])))
    evidence = {finding["fault"]: finding["evidence"] for finding in done.report["findings"]}
    assert evidence["special_tokens"] == evidence["think_tags"]
    assert "<think>" in evidence["special_tokens"][0]
