"""`python -m tests.fuzz framing|markers [libFuzzer flags]`.

What it finds belongs in the tests of the core.
"""

import sys

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from tests.support.offline import repaired

from tests.support.events import (
    DONE,
    END,
    ROLE,
    TOOLS,
    call,
    completion,
    cut_into,
    finish,
    ollama_line,
    text,
    trailer,
)

# Most bytes stand for themselves; the rest stand for these, so that the fuzzer gets
# past the first check.
WIRE = [
    *(ROLE, text("a"), text("é\u2028"), finish(), trailer(1, 2), DONE, call(0, "c", "tide", "{")),
    *(call(0, arguments="}"), ollama_line("a"), ollama_line(done=True)),
    *(completion({"content": "a"}), text("a").rstrip(), "\ufeff", "[DONE]", "data: ", "event: "),
    *("error", "error: ", "id: ", "\r\n", "\n\n", '{"choices":[{', '"delta":{', '"content":'),
    *("}]}", '"tool_calls":[{', '"function":{', '"finish_reason":', '"index":', '"usage":'),
    *('"message":', "null", '"\\ud83d"'),
]  # fmt: skip
MARKUP = [
    *("<think>", "</think>", "<response>", "</response>", "<|im_end|>", "</s>", "<s>", "STOP"),
    *("```", "\n\n", "é", "<tool_call>", "</tool_call>", "<|tool_call|>", "[TOOL_CALLS]", "[ARGS]"),
    *("<|python_tag|>", "tide", "clock", '{"name": "tide", "arguments": {"port": "Hull"}}'),
    *('{"name": "clock", "parameters": ', "{}", "<function=", "</function>", "<parameter=port>"),
    *("</parameter>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "analysis"),
    *("final", "commentary to=functions."),
]  # fmt: skip
MARKER_RULES = ("think_tags", "harmony", "text_tool_calls", "special_tokens", "stop_strings")


def spelled(data, words):
    return b"".join(
        words[byte - 128].encode() if 0 <= byte - 128 < len(words) else bytes([byte])
        for byte in data
    )


def framing(data):
    """Any bytes give a stream that a strict client accepts, the same however they are read."""
    body, step = spelled(data[1:], WIRE), 1 + sum(data[:1]) % 16
    whole, parted = repaired(body), repaired(cut_into(body, step))
    assert not whole.error or whole.error["code"] != "internal", body
    assert whole.body == parted.body, (body, step)


def markers(data):
    """The rules that look for markers give the same message however the text is cut into deltas."""
    content, step = spelled(data[2:], MARKUP).decode(errors="replace"), 1 + sum(data[:1]) % 8
    rules = {name: bool(sum(data[1:2]) >> bit & 1) for bit, name in enumerate(MARKER_RULES)}
    settings = {"rules": rules | {"split_content": False}, "tools": TOOLS, "stop": ["STOP", "TO\n"]}
    whole = repaired(ROLE + text(content) + END, **settings)
    parted = repaired(ROLE + text(*cut_into(content, step)) + END, **settings)
    assert not whole.error and whole.message == parted.message, (content, step, rules)


if __name__ == "__main__":
    target = {"framing": framing, "markers": markers}[sys.argv.pop(1)]
    arguments = [*sys.argv, "-artifact_prefix=.cache/", "-max_len=200", "-len_control=20"]
    atheris.Setup(arguments, target)
    atheris.Fuzz()
