"""`ssefix doctor`: its options, its report and the config that it writes."""

import json
import os
from pathlib import Path

from rich.console import Console
from rich.text import Text

from proxy.commands import display
from proxy.commands.doctor.checkup import Checkup
from proxy.commands.doctor.findings import Finding, Verdict
from proxy.config.checking import ConfigError
from proxy.config.endpoint import Endpoint
from proxy.config.writing import toml_lines
from proxy.core.servers.ollama_context import AGENT_CONTEXT, settings_for
from proxy.core.text.jsonio import Json
from proxy.core.text.printable import printable
from proxy.serving.server import run
from proxy.serving.telemetry import log as logs

_PRIVATE_FILE_MODE = 0o600
_USUAL_FILE_MODE = 0o666
_MAX_MODEL_LIST_CHARS = 1000
_MIN_TEXT_WIDTH = 20
_VERDICT_TEXTS = {
    Verdict.CURED: Text("cured", "green"),
    Verdict.NOT_CURED: Text("not cured", "red"),
    Verdict.NOT_CHECKED: Text("not checked: the server is down", "yellow"),
}


def run_doctor(
    url: str,
    model: str | None,
    api_key: str | None,
    write: Path | None,
    force: bool,
    timeout: float,
    as_json: bool,
) -> int:
    """Returns the exit status, which is 1 if faults were found."""
    progress = display.console(stderr=as_json)
    try:
        endpoint = Endpoint.parse(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if write:
        _check_writable(write, force)

    def show_progress(line: str) -> None:
        progress.print(printable(line), style="dim", soft_wrap=True)

    logs.silence()
    checkup = Checkup(url, api_key or "", model or "", timeout, show_progress)
    run(checkup.run())

    config = _config_text(endpoint.masked, checkup)
    if as_json:
        print(json.dumps(_report(checkup, endpoint, config), indent=2))
    else:
        _show(display.console(), checkup, config)
    if write:
        url_may_hold_key = endpoint.query or endpoint.basic_auth
        if url_may_hold_key:
            _save(write, _config_text(url.strip(), checkup), _PRIVATE_FILE_MODE, force)
        else:
            _save(write, config, _USUAL_FILE_MODE, force)
        next_step = f"Saved. Start the proxy with:  ssefix serve --config {write}"
        progress.print(printable(next_step), soft_wrap=True)
    return 1 if checkup.diagnosis.findings else 0


def _check_writable(file: Path, force: bool) -> None:
    if os.path.lexists(file) and not force:
        raise ConfigError(f"{file} exists; choose another name, or replace it with --force")
    if not file.absolute().parent.is_dir():
        raise ConfigError(f"cannot write {file}: its folder does not exist")


def _config_text(url: str, checkup: Checkup) -> str:
    lines = ["[upstreams.default]", *toml_lines({"url": url, **checkup.settings})]
    if checkup.context_length and checkup.context_length < AGENT_CONTEXT:
        lines.append("# For an agent, a larger context:")
        lines.extend(f"# {line}" for line in settings_for(AGENT_CONTEXT))
    if checkup.api_key:
        lines.append("# Each client's own key is forwarded. To have the proxy add one:")
        lines.append('# api_key = "${SSEFIX_UPSTREAM_KEY}"')
    return "\n".join(lines) + "\n"


def _save(file: Path, text: str, file_mode: int, force: bool) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags, file_mode)

    try:
        with open(file, "w" if force else "x", encoding="utf-8", opener=opener) as opened:
            opened.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from None


def _report(checkup: Checkup, endpoint: Endpoint, config: str) -> Json:
    findings = checkup.diagnosis.findings.values()
    return {
        "url": endpoint.base,
        "server": checkup.server,
        "model": checkup.model,
        "healthy": not findings,
        "not_probed": checkup.not_probed,
        "findings": [_finding_as_json(finding) for finding in findings],
        "routine": sorted(checkup.diagnosis.routine),
        "context_length": checkup.context_length,
        "could_not_tell": checkup.diagnosis.could_not_tell,
        "config": config,
    }


def _finding_as_json(finding: Finding) -> Json:
    cure = finding.cure
    return {
        "fault": finding.fault,
        "symptom": finding.symptom,
        "probe": finding.probe,
        "evidence": finding.evidence,
        "cure": {"kind": cure.kind, "text": cure.text, "settings": cure.settings},
        "cured": finding.verdict.value,
    }


def _show(console: Console, checkup: Checkup, config: str) -> None:
    findings = checkup.diagnosis.findings.values()
    for number, finding in enumerate(findings, 1):
        _show_finding(console, number, finding)

    if checkup.diagnosis.routine:
        console.print("\nRoutine, and no fault. ssefix sees to these by default:", style="bold")
        _print_indented(console, Text(", ".join(sorted(checkup.diagnosis.routine))))

    if checkup.context_length:
        _show_context(console, checkup.context_length)

    if checkup.diagnosis.could_not_tell:
        console.print("\nCould not tell:", style="bold")
        for reason in checkup.diagnosis.could_not_tell:
            _print_indented(console, Text(reason))

    if checkup.not_probed:
        advice = "For these, use --model, and add its per_model lines:"
        console.print(f"\nOnly {printable(checkup.model)} was probed. {advice}", style="bold")
        others = display.shortened(", ".join(checkup.not_probed), _MAX_MODEL_LIST_CHARS)
        _print_indented(console, Text(others))

    if not findings:
        console.print("\nHealthy: the probes found no fault.", style="bold green")
        return
    cured = [finding for finding in findings if finding.verdict is Verdict.CURED]
    summary = f"{len(findings)} found, and {len(cured)} shown to be cured with this config:"
    console.print(f"\n{summary}\n", style="bold")
    console.print(config, soft_wrap=True)


def _show_context(console: Console, tokens: int) -> None:
    console.print(f"\nThe model's context is {tokens:,} tokens.", style="bold")
    if tokens >= AGENT_CONTEXT:
        return
    advice = (
        "That is too small for an agent, and Ollama cuts a longer prompt without a word. If the"
        f" model itself allows more, start Ollama with OLLAMA_CONTEXT_LENGTH={AGENT_CONTEXT}, or"
        " set in the upstream's table:"
    )
    _print_indented(console, Text(advice))
    for line in settings_for(AGENT_CONTEXT):
        _print_indented(console, Text(line, "cyan"), indent=5)


def _show_finding(console: Console, number: int, finding: Finding) -> None:
    console.print(Text.assemble(f"\n{number}. ", (finding.fault, "bold")))
    _print_indented(console, Text(finding.symptom))
    _print_indented(console, Text(f"Seen in: {finding.probe}", "dim"))
    for line in finding.evidence:
        _print_indented(console, Text(line, "cyan"), indent=5)
    cure = Text.assemble("Cure: ", (finding.cure.text, "bold"))
    if finding.cure.is_possible:
        cure = Text.assemble(cure, "  [", _VERDICT_TEXTS[finding.verdict], "]")
    _print_indented(console, cure)


def _print_indented(console: Console, text: Text, indent: int = 3) -> None:
    width = max(console.width - indent, _MIN_TEXT_WIDTH)
    for line in text.wrap(console, width):
        line.rstrip()  # rich's Text strips itself in place
        console.print(" " * indent, line, sep="", soft_wrap=True)
