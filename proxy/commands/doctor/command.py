"""`ssefix doctor`: its options, its report and the config that it writes."""

import json
import os
from pathlib import Path

from rich.console import Console
from rich.text import Text

from proxy.commands import display
from proxy.commands.doctor.checkup import Checkup
from proxy.commands.doctor.findings import Finding
from proxy.config.checking import ConfigError
from proxy.config.endpoint import Endpoint
from proxy.config.writing import toml_lines
from proxy.core.text.jsonio import Json
from proxy.core.text.printable import printable
from proxy.serving.server import run
from proxy.serving.telemetry import log as logs

_VERDICTS = {
    True: ("cured", "green"),
    False: ("not cured", "red"),
    None: ("not checked: the server is down", "yellow"),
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
    progress = display.console(stderr=as_json)
    try:
        endpoint = Endpoint.parse(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if write and os.path.lexists(write) and not force:
        raise ConfigError(f"{write} exists; choose another name, or replace it with --force")
    if write and not write.absolute().parent.is_dir():
        raise ConfigError(f"cannot write {write}: its folder does not exist")

    logs.silence()
    checkup = Checkup(
        url,
        api_key or "",
        model or "",
        timeout,
        lambda line: progress.print(printable(line), style="dim", soft_wrap=True),
    )
    run(checkup.run())

    shown = _config_text(endpoint.masked, checkup)
    if as_json:
        print(json.dumps(_report(checkup, endpoint, shown), indent=2))
    else:
        _show(display.console(), checkup, shown)
    if write:
        is_private = bool(endpoint.query or endpoint.basic_auth)  # the URL may hold a key
        _save(write, _config_text(url.strip(), checkup) if is_private else shown, is_private, force)
        progress.print(
            printable(f"Saved. Start the proxy with:  ssefix serve --config {write}"),
            soft_wrap=True,
        )
    return 1 if checkup.diagnosis.findings else 0


def _config_text(url: str, checkup: Checkup) -> str:
    lines = ["[upstreams.default]", *toml_lines({"url": url, **checkup.settings})]
    if checkup.api_key:
        lines += [
            "# Each client's own key is forwarded. To have the proxy add one:",
            '# api_key = "${SSEFIX_UPSTREAM_KEY}"',
        ]
    return "\n".join(lines) + "\n"


def _save(file: Path, text: str, is_private: bool, force: bool) -> None:
    mode = 0o600 if is_private else 0o666
    try:
        with open(
            file,
            "w" if force else "x",
            encoding="utf-8",
            opener=lambda path, flags: os.open(path, flags, mode),
        ) as opened:
            opened.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from None


def _report(checkup: Checkup, endpoint: Endpoint, config: str) -> Json:
    findings = [
        {
            "fault": finding.fault,
            "symptom": finding.symptom,
            "probe": finding.probe,
            "evidence": finding.evidence,
            "cure": {"kind": finding.cure_kind, "text": finding.cure, "settings": finding.settings},
            "cured": finding.cured,
        }
        for finding in checkup.diagnosis.findings.values()
    ]
    about: Json = {
        "url": endpoint.base,
        "server": checkup.server,
        "model": checkup.model,
        "healthy": not findings,
    }
    about["not_probed"] = checkup.not_probed
    return about | {
        "findings": findings,
        "could_not_tell": checkup.diagnosis.could_not_tell,
        "config": config,
    }


def _show(console: Console, checkup: Checkup, config: str) -> None:
    findings = list(checkup.diagnosis.findings.values())
    for number, finding in enumerate(findings, 1):
        _show_finding(console, number, finding)
    if checkup.diagnosis.could_not_tell:
        console.print("\nCould not tell:", style="bold")
        for reason in checkup.diagnosis.could_not_tell:
            _print_indented(console, Text(reason))
    if others := checkup.not_probed:
        console.print(
            f"\nOnly {printable(checkup.model)} was probed. For these, use --model, and add its per_model lines:",
            style="bold",
        )
        _print_indented(console, Text(display.shortened(", ".join(others), 1000)))
    if not findings:
        console.print("\nHealthy: the probes found no fault.", style="bold green")
        return
    cured = sum(finding.cured is True for finding in findings)
    console.print(
        f"\n{len(findings)} found, and {cured} shown to be cured with this config:\n", style="bold"
    )
    console.print(config, soft_wrap=True)


def _show_finding(console: Console, number: int, finding: Finding) -> None:
    console.print(Text.assemble(f"\n{number}. ", (finding.fault, "bold")))
    _print_indented(console, Text(finding.symptom))
    _print_indented(console, Text(f"Seen in: {finding.probe}", "dim"))
    for line in finding.evidence:
        _print_indented(console, Text(line, "cyan"), 5)
    verdict = ("  [", _VERDICTS[finding.cured], "]") if finding.settings is not None else ()
    _print_indented(console, Text.assemble("Cure: ", (finding.cure, "bold"), *verdict))


def _print_indented(console: Console, text: Text, indent: int = 3) -> None:
    for line in text.wrap(console, max(console.width - indent, 20)):
        line.rstrip()
        console.print(" " * indent, line, sep="", soft_wrap=True)
