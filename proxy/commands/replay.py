"""`ssefix replay`: reads the input, picks the rules, and runs them. `replay_report.py` reports."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import click

from proxy.commands import display, replay_report
from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.schema import Config, Upstream
from proxy.core.model.failure import Failure
from proxy.core.model.learnt import Learnt
from proxy.core.model.request import ChatRequest
from proxy.core.rules.selection import RuleSetting, rules_from_config
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording import pasted, reader
from proxy.recording.exchange import Exchange
from proxy.recording.replay import Outcome, replay, rules_that_would_fire

_STDIN = "-"
_MAX_INPUT_MIB = 512
_MAX_INPUT_BYTES = _MAX_INPUT_MIB * 2**20


def run_replay(
    file: str,
    profile: str | None,
    config: Path | None,
    upstream: str | None,
    request: Path | None,
    rules: Json,
    as_json: bool,
    raw: bool,
) -> None:
    if as_json and raw:
        raise ConfigError("--json and --raw exclude each other")
    exchange = _read_exchange(file, _read_request(request))
    policy = _choose_policy(exchange, profile, config, upstream)
    policy = policy.with_rules(rules_from_config(rules))
    if policy != exchange.policy:
        exchange.learnt = Learnt()  # it was learnt under the recorded policy
    try:
        outcome = replay(exchange, policy)
    except Failure as failure:
        raise ConfigError(failure.message) from None

    if raw:
        _print_bytes(_response_body(exchange, policy, outcome))
        return
    is_recording = exchange.has_times
    if is_recording or request:
        would_fire = rules_that_would_fire(exchange, policy, outcome)
    else:
        would_fire = _would_fire_with_likely_tools(exchange, policy)
    if as_json:
        report = replay_report.as_json(exchange, outcome, would_fire)
        _print_bytes(jsonio.write(report) + b"\n")
    else:
        replay_report.show(display.console(), exchange, outcome, would_fire)


def _read_request(file: Path | None) -> ChatRequest | None:
    if file is None:
        return None
    try:
        text = _read_text(str(file))
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    body = jsonio.read_object(text)
    if body is None:
        raise ConfigError(f"{file}: it is not a JSON object")
    return ChatRequest(body)


def _read_exchange(file: str, request: ChatRequest | None) -> Exchange:
    try:
        text = _read_text(file)
        if reader.is_recording(text):
            return reader.read_recording(text)
        _warn_of_second_stream(text)
        return pasted.read_pasted(text, request)
    except ConfigError as error:
        source = "standard input" if file == _STDIN else file
        raise ConfigError(f"{source}: {error}") from None


def _read_text(file: str) -> str:
    try:
        if file == _STDIN and sys.stdin.isatty():
            print("Paste the stream, then press Ctrl-D.", file=sys.stderr)
        with click.open_file(file, "rb") as opened:
            data: bytes = opened.read(_MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read it: {error.strerror}") from None
    if len(data) > _MAX_INPUT_BYTES:
        raise ConfigError(f"it is larger than {_MAX_INPUT_MIB} MiB")
    return data.decode(json.detect_encoding(data), "replace")


def _warn_of_second_stream(text: str) -> None:
    _, _, after_done = text.partition("data: [DONE]")
    if '"delta"' in after_done:
        warning = "ssefix: there is more after the first [DONE]; only the first stream is read"
        print(warning, file=sys.stderr)


def _choose_policy(
    exchange: Exchange, profile: str | None, config_file: Path | None, upstream_name: str | None
) -> Policy:
    """With a config, this also gives `exchange` that config's limits."""
    if profile is not None and profile not in PROFILES:
        raise checking.unknown("--profile", "profile", profile, PROFILES)
    if config_file is not None:
        config = Source(config_file, upstreams={"profile": profile}).load()
        upstream = _choose_upstream(config, config_file, upstream_name)
        exchange.limits = config.limits
        return upstream.for_model(exchange.request.model).policy
    if upstream_name:
        raise ConfigError("--upstream names an upstream of a config, so it needs --config")
    if profile:
        return Policy(profile)
    return exchange.policy


def _choose_upstream(config: Config, file: Path, name: str | None) -> Upstream:
    if name is None and len(config.upstreams) > 1:
        names = ", ".join(config.upstreams)
        raise ConfigError(f"{file} has several upstreams; choose with --upstream from {names}")
    if name is not None and name not in config.upstreams:
        raise checking.unknown("--upstream", "upstream", name, config.upstreams)
    if name:
        return config.upstreams[name]
    return config.first


def _would_fire_with_likely_tools(exchange: Exchange, policy: Policy) -> dict[str, RuleSetting]:
    with_tools = replace(exchange, request=pasted.with_likely_tools(exchange))
    return rules_that_would_fire(with_tools, policy, replay(with_tools, policy))


def _response_body(exchange: Exchange, policy: Policy, outcome: Outcome) -> bytes:
    """What the client would get."""
    if exchange.bridged:
        return outcome.body
    if policy.repairs_nothing and exchange.replies[0].is_answer:
        return exchange.replies[0].body
    if exchange.request.stream and outcome.output:
        return outcome.stream_bytes
    if outcome.after.failure:
        return jsonio.write(outcome.after.failure.body()) + b"\n"
    return jsonio.write(outcome.after.completion) + b"\n"


def _print_bytes(data: bytes) -> None:
    if sys.stdout.isatty():
        data = display.printable_lines(data.decode(errors="replace")).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
