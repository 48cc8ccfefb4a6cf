"""Generates a message, and its stream: healthy, or with a random combination of faults."""

import itertools
import json
from dataclasses import dataclass

from hypothesis import strategies as st

from proxy.core.rules import RULES
from tests.support.events import ENVELOPE, WITH_USAGE, usage

TOKENS = [
    " High",
    " tide",
    " ha",
    ".",
    " é",
    " 潮",
    " 🌊",
    ' "q"',
    " \\",
    " <",
    " {",
    " a\nb",
    " \u2028x",
]
USAGE = usage(5, 40)


@dataclass
class Message:
    reasoning: list
    content: list
    calls: list
    request: dict

    @property
    def as_heard(self):
        choice = (
            "".join(self.content),
            "".join(self.reasoning),
            self.calls,
            "tool_calls" if self.calls else "stop",
        )
        return [choice], USAGE, False


tokens = st.lists(st.sampled_from(TOKENS), max_size=8)
ports = st.text(st.sampled_from('ab"\\{}é🌊\n '), max_size=6)
tide = ports.map(lambda port: ("tide", {"port": port}))
messages = st.builds(
    Message,
    reasoning=tokens.map(lambda rest: ["Hm", *rest] if rest else []),
    content=tokens.map(lambda rest: ["Well", *rest] if rest else []),
    calls=st.lists(tide | st.just(("clock", {})), max_size=3),
    request=st.sampled_from([{}, WITH_USAGE]),
)


def healthy(message, random):
    return _stream(message, random, set())


def damaged(message, random):
    """Return the bytes, and the rules that have to be turned on for them."""
    faults = {random.choice([*group, *[None] * len(group)]) for group in EXCLUSIVE_FAULTS} - {None}
    if len({json.dumps(call) for call in message.calls}) < len(message.calls):
        # Without ids, an identical call cannot be told from a repeat.
        faults -= {"id missing", "id shared"}
    if "id changes" in faults:
        faults -= {"header repeated"}  # a new id with a name is, by definition, a new call
    if faults & {"id missing", "id shared"} and faults & {"index missing", "index reused"}:
        faults -= {
            "arguments empty",
            "arguments placeholder",
            "arguments sent again",
            "name late",
            "name in pieces",
            "header repeated",
        }
    if "think_tags" in faults and not message.content:
        faults -= {"stop_strings"}  # its line break would be one of those after the block
    if len(message.content) < 3:
        faults -= {"cumulative_content", "final_replay"}
    if faults & {"think_tags", "harmony", "text_tool_calls", "special_tokens", "stop_strings"}:
        faults -= {"cumulative_content", "final_replay"}
    if "stop_strings" in faults:
        message.request = {**message.request, "stop": ["\nGuest:"]}
    rules = {fault: True for fault in faults if fault in RULES}
    return _stream(message, random, faults), rules


EXCLUSIVE_FAULTS = [
    ["index missing", "index reused", "index from one"],
    ["id missing", "id shared", "id changes"],
    ["type missing"],
    ["header repeated", "name late", "name in pieces"],
    [
        "arguments as object",
        "arguments empty",
        "arguments placeholder",
        "arguments sent again",
        "arguments encoded twice",
    ],
    ["finish says stop", "finish missing", "finish twice", "finish on payload"],
    ["role missing", "role repeated"],
    ["envelope missing", "chunk id changes"],
    ["usage everywhere", "usage on finish"],
    ["crlf", "json lines", "done missing", "one newline"],
    ["think_tags", "harmony"],
    ["text_tool_calls"],
    ["special_tokens", "stop_strings"],
    ["first_token_echo", "cumulative_content", "final_replay"],
]


def _cut(whole, random):
    cuts = [random.randint(0, len(whole)) for _ in range(len(whole) // 4)]
    bounds = sorted({0, len(whole), *cuts})
    return [whole[start:end] for start, end in itertools.pairwise(bounds)]


def _text_deltas(message, random, faults):
    reasoning, content = message.reasoning, message.content
    if "think_tags" in faults and reasoning:
        tagged = f"<think>\n{''.join(reasoning)}\n</think>\n\n{''.join(content)}"
        reasoning = []
        content = _cut(tagged, random)
    if "harmony" in faults:
        channels = f"<|channel|>analysis<|message|>{''.join(reasoning)}<|end|>"
        channels += "<|start|>assistant<|channel|>final<|message|>"
        reasoning, content = [], _cut(channels + "".join(content), random)
    if "text_tool_calls" in faults:
        blocks = (
            json.dumps({"name": name, "arguments": arguments}) for name, arguments in message.calls
        )
        printed = "\n".join(f"<tool_call>{block}</tool_call>" for block in blocks)
        content = content + _cut(printed, random)
    if faults & {"special_tokens", "stop_strings"}:
        leaked = "<|im_end|>" if "special_tokens" in faults else "\nGuest: hi"
        content = content + _cut(leaked, random)
    if "cumulative_content" in faults:
        content = ["".join(content[: end + 1]) for end in range(len(content))]
    deltas = [{"reasoning_content": token} for token in reasoning]
    deltas += [{"content": token} for token in content]
    return deltas[:1] + deltas if "first_token_echo" in faults else deltas


def _fragments(arguments, random, faults):
    spelled = json.dumps(arguments, ensure_ascii=random.random() < 0.5)
    if "arguments as object" in faults:
        return [arguments]
    if "arguments empty" in faults and not arguments:
        return []
    encoded = json.dumps(spelled) if "arguments encoded twice" in faults else spelled
    fragments = _cut(encoded, random)
    placeholder = ["{}"] * ("arguments placeholder" in faults)
    repeat = [spelled] * ("arguments sent again" in faults)
    return placeholder + fragments + repeat


def _call_deltas(number, name, arguments, random, faults):
    if "id missing" in faults:
        call_id = None
    elif "id shared" in faults:
        call_id = "call"
    else:
        call_id = f"call{number}"
    header = {"id": call_id, "type": None if "type missing" in faults else "function"}
    if "name late" in faults:
        names = ["", name]
    elif "name in pieces" in faults:
        names = [name[:2], name[2:]]
    else:
        names = [name]
    entries = [
        header | {"function": {"name": names[0], "arguments": ""}},
        *({"function": {"name": n}} for n in names[1:]),
    ]
    for position, fragment in enumerate(_fragments(arguments, random, faults)):
        entry = {"function": {"arguments": fragment}}
        if "header repeated" in faults:
            entry = header | {"function": {"name": name, "arguments": fragment}}
        drift = {"id": f"drift{number}.{position}"} if "id changes" in faults else {}
        entries.append(entry | drift)
    if "index missing" in faults:
        index = None
    elif "index reused" in faults:
        index = 0
    else:
        index = number + ("index from one" in faults)
    return [
        {"tool_calls": [{k: v for k, v in ({"index": index} | entry).items() if v is not None}]}
        for entry in entries
    ]


def _stream(message, random, faults):
    deltas = _text_deltas(message, random, faults)
    native_calls = [] if "text_tool_calls" in faults else message.calls
    for number, (name, arguments) in enumerate(native_calls):
        deltas += _call_deltas(number, name, arguments, random, faults)
    if "role repeated" in faults:
        deltas = [{"role": "assistant", **delta} for delta in deltas]
    if "role missing" not in faults or not deltas:
        deltas.insert(0, {"role": "assistant", "content": ""})

    reason = "tool_calls" if native_calls and "finish says stop" not in faults else "stop"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    if "finish on payload" in faults and "first_token_echo" not in faults:
        choices[-1]["finish_reason"] = reason
    elif "finish missing" not in faults or faults & {"json lines", "done missing", "final_replay"}:
        replay = {"content": "".join(message.content)} if "final_replay" in faults else {}
        choices.append({"index": 0, "delta": replay, "finish_reason": reason})
    if "finish twice" in faults:
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})

    chunks = [
        {"choices": [choice]} | ({"usage": usage(5, 1)} if "usage everywhere" in faults else {})
        for choice in choices
    ]
    if "usage on finish" in faults or "stream_options" not in message.request:
        chunks[-1]["usage"] = USAGE
    else:
        chunks.append({"choices": [], "usage": USAGE})
    for number, chunk in enumerate(chunks):
        if "envelope missing" not in faults:
            chunk |= ENVELOPE | ({"id": f"id{number}"} if "chunk id changes" in faults else {})

    lines = [json.dumps(chunk, ensure_ascii=False) for chunk in chunks]
    if "json lines" in faults:
        return "\n".join(lines).encode()
    separator = "\r\n\r\n" if "crlf" in faults else "\n" if "one newline" in faults else "\n\n"
    done = ["[DONE]"] * ("done missing" not in faults)
    return "".join(f"data: {line}{separator}" for line in lines + done).encode()
