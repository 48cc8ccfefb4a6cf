"""`ssefix check` and `ssefix rules`."""

import msgspec

from proxy.config.schema import Config, Upstream
from proxy.core.mends import MENDS
from proxy.core.mends.modes import MendMode
from proxy.core.model.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.base import Options
from proxy.core.rules.selection import select_rules
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.text import jsonio
from proxy.core.text.printable import printable
from proxy.serving.routes.access import warnings

Facts = dict[str, list[str]]

_TOOLS = [{"type": "function", "function": {"name": "any"}}]
_STREAMED = ChatRequest({"stream": True})
_OTHER_KINDS = {
    "with tools": ChatRequest({"stream": True, "tools": _TOOLS}),
    "unstreamed": ChatRequest({}),
}


def describe_config(config: Config) -> str:
    server = config.server
    lines = [f"The config is valid. The proxy listens on {server.host} port {server.port}."]
    for upstream in config.upstreams.values():
        lines += ["", f"upstream {upstream.name}", *_lines(facts := _facts(upstream))]
        for glob, variant in upstream.variants.items():
            lines += [
                "",
                f"upstream {upstream.name}, for models {glob}",
                *_lines(_changed(facts, _facts(variant))),
            ]
            if (first := upstream.for_model(glob)) is not variant and first is not upstream:
                lines.append(
                    f"  Warning: the table for {first.glob} comes first, and fits these models too"
                )
    for warning in warnings(config):
        lines += ["", f"Warning: {warning}"]
    return "\n".join(map(printable, lines))


def print_rules() -> None:
    from rich.table import Table

    from proxy.commands.display import console

    rules = Table("Rule", "Default", "What it does", box=None, pad_edge=False)
    for name, rule in sorted(RULES.items(), key=lambda item: not item[1].default):
        options = ", ".join(rule.Options.__struct_fields__)
        summary = rule.summary().replace("`", "") + (f" Options: {options}." if options else "")
        rules.add_row(name, "on" if rule.default else "off", summary)
    profiles = Table("Profile", "What it does", box=None, pad_edge=False)
    for name, profile in PROFILES.items():
        profiles.add_row(name, profile.summary)
    mends = Table(
        "Mend", "What it does with a request that the server refuses", box=None, pad_edge=False
    )
    for name, mend in MENDS.items():
        mends.add_row(name, mend.summary().replace("`", ""))
    console().print(rules, "", mends, "", profiles)


def _changed(before: Facts, after: Facts) -> Facts:
    changed = {
        name: [line for line in lines if line not in before[name]] for name, lines in after.items()
    }
    names = {line.partition(" ")[0] for line in after["rules"]}
    changed["rules"] += [
        f"{name} is off"
        for line in before["rules"]
        if (name := line.partition(" ")[0]) not in {*names, "none"}
    ]
    return changed if any(changed.values()) else {"": ["no difference"]}


def _lines(facts: Facts) -> list[str]:
    return [
        f"  {'' if at else name:<10}{line}"
        for name, lines in facts.items()
        for at, line in enumerate(lines)
    ]


def _facts(upstream: Upstream) -> Facts:
    table, policy = upstream.table, upstream.policy
    settings = policy.settings(_STREAMED)
    other_apis = {kind: policy.settings(request).api for kind, request in _OTHER_KINDS.items()}
    rules = [
        _describe_rule(name, options) for name, options in select_rules(settings.rules).items()
    ]
    facts = {
        "url": upstream.endpoint.base,
        "models": "any"
        if table.models is None
        else ", ".join(table.models) or "only those that it lists",
        "aliases": ", ".join(f"{alias} -> {model}" for alias, model in table.aliases.items()),
        "key": "its own" if upstream.secrets else "the client's",
        "fallback": table.fallback,
        "profile": f"{policy.profile}. {PROFILES[policy.profile].summary}",
        "api": settings.api
        + "".join(f"; {api} {kind}" for kind, api in other_apis.items() if api != settings.api),
        "responses": table.responses,
        "mends": _describe_mends(policy),
    }
    request = [
        f"{key} {jsonio.write_text(list(value))}"
        for key, value in msgspec.structs.asdict(table.request).items()
        if value
    ]
    return {name: [value] if value else [] for name, value in facts.items()} | {
        "request": request,
        "rules": rules or ["none"],
    }


def _describe_mends(policy: Policy) -> str:
    allowed = policy.allowed_mends
    always, never = (
        [name for name in allowed if allowed[name] is MendMode.ALWAYS],
        [name for name in MENDS if name not in allowed],
    )
    parts = [f"always {', '.join(always)}"] * bool(always)
    if len(always) < len(allowed):
        parts += [f"never {', '.join(never)}"] * bool(never)
        parts.append(f"{'the others' if parts else 'each'} after a refusal")
    return "; ".join(parts) or "none"


def _describe_rule(name: str, options: Options) -> str:
    values = ", ".join(
        f"{key} = {jsonio.write_text(value)}"
        for key, value in msgspec.structs.asdict(options).items()
    )
    return f"{name} {{ {values} }}" if values else name
