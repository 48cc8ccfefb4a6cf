"""`ssefix check`, which describes a config, and `ssefix rules`, which lists what one can name."""

from typing import TypeAlias

import msgspec
from rich.table import Table

from proxy.commands import display
from proxy.commands.manual import mend_page, rule_page
from proxy.config.checking import unknown
from proxy.config.schema import Config, ServerTable, Upstream
from proxy.core.clients import BRIDGED_APIS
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

_Facts: TypeAlias = dict[str, list[str]]  # the lines that describe an upstream, by their label

_NO_RULES = "none"
_ONLY_IN_OLLAMAS_API = ("options", "num_ctx", "truncate")
_TOOLS = [{"type": "function", "function": {"name": "any"}}]
_STREAMED = ChatRequest({"stream": True})
_OTHER_REQUESTS = {
    "with tools": ChatRequest({"stream": True, "tools": _TOOLS}),
    "unstreamed": ChatRequest({}),
}


def describe_config(config: Config) -> str:
    server = config.server
    lines = [f"The config is valid. The proxy listens on {server.host} port {server.port}."]
    for upstream in config.upstreams.values():
        lines.extend(_describe_upstream(upstream, server))
    for warning in warnings(config):
        lines.extend(["", f"Warning: {warning}"])
    return "\n".join(map(printable, lines))


def print_rules() -> None:
    display.console().print(_rules_table(), "", _mends_table(), "", _profiles_table())
    display.console().print("\nssefix rules NAME prints the page of a rule or a mend.")


def page_of(name: str) -> str:
    if name in RULES:
        return rule_page(RULES[name])
    if name in MENDS:
        return mend_page(MENDS[name])
    raise unknown("rules", "rule or mend", name, [*RULES, *MENDS])


def _describe_upstream(upstream: Upstream, server: ServerTable) -> list[str]:
    facts = _facts(upstream, server)
    lines = ["", f"upstream {upstream.name}", *_labelled_lines(facts)]
    lines.extend(_warnings_of_ignored_fields(upstream))
    for glob, variant in upstream.variants.items():
        lines.extend(["", f"upstream {upstream.name}, for models {glob}"])
        lines.extend(_labelled_lines(_changed_facts(facts, _facts(variant, server))))
        lines.extend(_warnings_of_ignored_fields(variant))
        first = upstream.for_model(glob)
        if first is not variant and first is not upstream:
            warning = f"the table for {first.glob} comes first, and fits these models too"
            lines.append(f"  Warning: {warning}")
    return lines


def _warnings_of_ignored_fields(upstream: Upstream) -> list[str]:
    api = upstream.policy.settings(_STREAMED).api
    edits = upstream.table.request
    added = edits.default | edits.set
    ignored = [field for field in _ONLY_IN_OLLAMAS_API if field in added]
    if api == "ollama" or not ignored:
        return []
    return [f'  Warning: api = "{api}" ignores {", ".join(ignored)}; that takes api = "ollama"']


def _labelled_lines(facts: _Facts) -> list[str]:
    labelled = []
    for label, lines in facts.items():
        for number, line in enumerate(lines):
            margin = label if number == 0 else ""
            labelled.append(f"  {margin:<10}{line}")
    return labelled


def _changed_facts(before: _Facts, after: _Facts) -> _Facts:
    changed = {}
    for label, lines in after.items():
        changed[label] = [line for line in lines if line not in before[label]]
    still_on = _rule_names(after)
    for name in _rule_names(before):
        if name not in still_on:
            changed["rules"].append(f"{name} is off")
    if not any(changed.values()):
        return {"": ["no difference"]}
    return changed


def _rule_names(facts: _Facts) -> list[str]:
    return [line.partition(" ")[0] for line in facts["rules"] if line != _NO_RULES]


def _facts(upstream: Upstream, server: ServerTable) -> _Facts:
    table = upstream.table
    policy = upstream.policy
    one_liners = {
        "url": upstream.endpoint.base,
        "through": str(upstream.tunnel or ""),
        "models": _describe_models(upstream),
        "aliases": ", ".join(f"{alias} -> {model}" for alias, model in table.aliases.items()),
        "key": _describe_key(upstream, server),
        "fallback": table.fallback,
        "profile": f"{policy.profile}. {PROFILES[policy.profile].summary}",
        "api": _describe_api(policy),
        **{api: policy.bridge_modes.get(api, "auto") for api in BRIDGED_APIS},
        "mends": _describe_mends(policy),
    }
    facts: _Facts = {}
    for label, line in one_liners.items():
        facts[label] = [line] if line else []
    facts["request"] = _describe_request_edits(upstream)
    facts["rules"] = _describe_rules(policy)
    return facts


def _describe_key(upstream: Upstream, server: ServerTable) -> str:
    if upstream.secrets:
        return "its own"
    if server.api_keys:
        return "none; a client's key from api_keys stays with the proxy"
    return "the client's"


def _describe_models(upstream: Upstream) -> str:
    if upstream.table.models is None:
        return "any"
    return ", ".join(upstream.table.models) or "only those that it lists"


def _describe_api(policy: Policy) -> str:
    usual_api = policy.settings(_STREAMED).api
    phrases: list[str] = [usual_api]
    for kind, request in _OTHER_REQUESTS.items():
        api = policy.settings(request).api
        if api != usual_api:
            phrases.append(f"{api} {kind}")
    return "; ".join(phrases)


def _describe_mends(policy: Policy) -> str:
    allowed = policy.allowed_mends
    if not allowed:
        return "none"
    always = [name for name, mode in allowed.items() if mode is MendMode.ALWAYS]
    never = [name for name in MENDS if name not in allowed]
    if not always and not never:
        return "each after a refusal"

    phrases = []
    if always:
        phrases.append(f"always {', '.join(always)}")
    if len(always) < len(allowed):
        if never:
            phrases.append(f"never {', '.join(never)}")
        phrases.append("the others after a refusal")
    return "; ".join(phrases)


def _describe_request_edits(upstream: Upstream) -> list[str]:
    edits = msgspec.structs.asdict(upstream.table.request)
    return [f"{edit} {jsonio.write_text(list(keys))}" for edit, keys in edits.items() if keys]


def _describe_rules(policy: Policy) -> list[str]:
    selection = select_rules(policy.settings(_STREAMED).rules)
    if not selection:
        return [_NO_RULES]
    return [_describe_rule(name, options) for name, options in selection.items()]


def _describe_rule(name: str, options: Options) -> str:
    values = msgspec.structs.asdict(options)
    if not values:
        return name
    pairs = ", ".join(f"{key} = {jsonio.write_text(value)}" for key, value in values.items())
    return f"{name} {{ {pairs} }}"


def _rules_table() -> Table:
    table = _plain_table("Rule", "Default", "What it does")
    defaults_first = sorted(RULES.values(), key=lambda rule: not rule.default)
    for rule in defaults_first:
        summary = rule.summary().replace("`", "")
        options = ", ".join(rule.Options.__struct_fields__)
        if options:
            summary += f" Options: {options}."
        table.add_row(rule.name, "on" if rule.default else "off", summary)
    return table


def _mends_table() -> Table:
    table = _plain_table("Mend", "What it does with a request that the server refuses")
    for name, mend in MENDS.items():
        table.add_row(name, mend.summary().replace("`", ""))
    return table


def _profiles_table() -> Table:
    table = _plain_table("Profile", "What it does")
    for name, profile in PROFILES.items():
        table.add_row(name, profile.summary)
    return table


def _plain_table(*titles: str) -> Table:
    return Table(*titles, box=None, pad_edge=False)
