"""The ways in which models write tool calls as text. A family is one row of `FORMATS`; see grammar.py for its parts."""

from proxy.core.rules.formats.grammar import Format, call_id, closing, maybe, name, skip_to
from proxy.core.rules.formats.json_calls import arguments, bare_entry, entries, keyed_entries
from proxy.core.rules.formats.literals import Gemma, python_arguments
from proxy.core.rules.formats.tags import Elements, Parameters

ORDINARY_OPENERS = (
    "{",
    "[",
    "functools",
    "Action:",
)  # these count only at the start of the message

_TOOL_CALL = {"<tool_call>": "</tool_call>"}
_DSML, _M3 = "｜DSML｜", "]<]minimax[>["
_DEEPSEEK = {"<｜tool▁calls▁begin｜>": "<｜tool▁calls▁end｜>"}
_DEEPSEEK_CALL, _DEEPSEEK_SEP, _DEEPSEEK_END = (
    "<｜tool▁call▁begin｜>",
    "<｜tool▁sep｜>",
    "<｜tool▁call▁end｜>",
)
_K3_TOOLS, _K3_NO_ANSWER = (
    "<|open|>tools<|sep|>",
    ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
)

_QWEN = Parameters(
    "<parameter=", ">", "</parameter>", "</function>", has_newlines=True, may_be_unclosed=True
)
_SEED = Parameters("<parameter=", ">", "</parameter>", "</function>")
_GLM = Parameters(
    "<arg_key>", "<arg_value>", "</arg_value>", "</tool_call>", r"(?P<key>[^<]*)</arg_key>\s*"
)
_DSML_VALUES = Parameters(
    f"<{_DSML}parameter",
    ">",
    f"</{_DSML}parameter>",
    f"</{_DSML}invoke>",
    r'\s+name="(?P<key>[^"]*)"(\s+string="((?P<string>true)|(?P<json>false))")?\s*',
)
_M2 = Parameters(
    "<parameter name=", ">", "</parameter>", "</invoke>", r"""["']?(?P<key>[^"']*)["']?\s*"""
)
_K3 = Parameters(
    "<|open|>argument",
    "<|sep|>",
    "<|close|>argument<|sep|>",
    "<|close|>call<|sep|>",
    r'\s+key="(?P<key>[^"]*)"(\s+type="((?P<string>string)|(?P<json>\w+))")?\s*',
    has_escaped_keys=True,
)

FORMATS = {
    # JSON in a wrapper
    "hermes": Format("Hermes, Qwen 2.5 and 3, Granite 3.1 and 4, Reka", (entries,), _TOOL_CALL),
    "mistral": Format(
        "Mistral, Ministral, Devstral",
        (
            "[TOOL_CALLS]",
            maybe(
                name, maybe("[CALL_ID]", call_id()), maybe("[ARGS]"), arguments, otherwise=entries
            ),
        ),
    ),
    "granite": Format("Granite 3.0", ("<|tool_call|>", entries)),
    "granite_20b": Format("Granite 20B", ("<function_call>", entries, maybe("</function_call>"))),
    "llama_json": Format("Llama 3", (bare_entry,), {"<|python_tag|>": ""}, bare="{"),
    "functionary": Format(
        "Functionary 3.1, Llama 3.1",
        ("<function=", name, ">", arguments, closing("</function>")),
        _TOOL_CALL,
    ),
    "kimi_k2": Format(
        "Kimi K2",
        (
            *(
                "<|tool_call_begin|>",
                maybe("functions."),
                name,
                maybe(":", call_id("functions.{name}:{id}")),
            ),
            *("<|tool_call_argument_begin|>", arguments, maybe("<|tool_call_end|>")),
        ),
        {"<|tool_calls_section_begin|>": "<|tool_calls_section_end|>"},
    ),
    "deepseek_v3": Format(
        "DeepSeek V3 and R1, Cogito",
        (
            _DEEPSEEK_CALL,
            "function",
            _DEEPSEEK_SEP,
            name,
            "```json",
            arguments,
            "```",
            closing(_DEEPSEEK_END),
        ),
        _DEEPSEEK,
    ),
    "deepseek_v31": Format(
        "DeepSeek V3.1",
        (_DEEPSEEK_CALL, name, _DEEPSEEK_SEP, arguments, closing(_DEEPSEEK_END)),
        _DEEPSEEK,
    ),
    "command": Format("Command R7B and later", (entries,), {"<|START_ACTION|>": "<|END_ACTION|>"}),
    "command_r": Format("Command R+", ("Action:", "```json", entries, "```")),
    "nemotron": Format("Nemotron Nano 2", (entries,), {"<TOOLCALL>": "</TOOLCALL>"}),
    "apriel": Format("Apriel", (entries,), {"<tool_calls>": "</tool_calls>"}),
    "phi": Format("Phi-4-mini, FireFunction", ("functools", entries)),
    "apertus": Format("Apertus", (keyed_entries,), {"<|tools_prefix|>": "<|tools_suffix|>"}),
    # Tags around raw values
    "qwen_xml": Format(
        "Qwen3-Coder, Qwen 3.5, Nemotron 3, Step 3.5",
        ("<function=", name, ">", _QWEN, "</function>"),
        _TOOL_CALL,
    ),
    "seed": Format(
        "Seed-OSS",
        ("<function=", name, ">", _SEED, "</function>"),
        {"<seed:tool_call>": "</seed:tool_call>"},
        needs_wrapper=True,
    ),
    "glm": Format(
        "GLM 4.5 and later, Ling 3, Spark, Laguna",
        ("<tool_call>", name, _GLM, closing("</tool_call>")),
    ),
    "dsml": Format(
        "DeepSeek V3.2 and V4",
        (f"<{_DSML}invoke", 'name="', name, '">', _DSML_VALUES, f"</{_DSML}invoke>"),
        {f"<{_DSML}{block}>": f"</{_DSML}{block}>" for block in ("function_calls", "tool_calls")},
    ),
    "minimax_m2": Format(
        "MiniMax M2",
        ("<invoke", "name=", maybe('"'), name, maybe('"'), ">", _M2, "</invoke>"),
        {"<minimax:tool_call>": "</minimax:tool_call>"},
        needs_wrapper=True,
    ),
    "minimax_m3": Format(
        "MiniMax M3",
        (f"{_M3}<invoke", 'name="', name, '">', Elements(_M3, "invoke")),
        {f"{_M3}<tool_call>": f"{_M3}</tool_call>"},
    ),
    "kimi_k3": Format(
        "Kimi K3",
        (
            *("<|open|>call", 'tool="', name, '"', skip_to("<|sep|>")),
            maybe(
                "<|open|>json", skip_to("<|sep|>"), arguments, "<|close|>json<|sep|>", otherwise=_K3
            ),
            "<|close|>call<|sep|>",
        ),
        {
            "".join(_K3_NO_ANSWER[start:]) + _K3_TOOLS: "<|close|>tools<|sep|>"
            for start in (2, 1, 0)
        },
        trailer="<|close|>message<|sep|>",
    ),
    # Other notations
    "gemma": Format(
        "Gemma 4", ("<|tool_call>", "call:", name, Gemma('<|"|>'), closing("<tool_call|>"))
    ),
    "functiongemma": Format(
        "FunctionGemma",
        ("<start_function_call>", "call:", name, Gemma("<escape>"), closing("<end_function_call>")),
    ),
    "pythonic": Format("Llama 3.2 and 4", (name, python_arguments), {"[": "]"}),
    "llama4": Format(
        "Llama 4", (name, python_arguments), {"<|python_start|>": "<|python_end|>"}, is_list=True
    ),
    "lfm2": Format(
        "LFM2", (name, python_arguments), {"<|tool_call_start|>": "<|tool_call_end|>"}, is_list=True
    ),
    "olmo": Format("OLMo 3", (name, python_arguments), {"<function_calls>": "</function_calls>"}),
}
