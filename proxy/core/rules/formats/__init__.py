"""The ways in which models write tool calls as text.

Most are read by their shape. Each of the others is one entry of `FORMATS`; see grammar.py for the
parts that an entry is made of.
"""

from proxy.core.rules.formats.grammar import (
    CallFormat,
    Format,
    call_id,
    closing,
    maybe,
    skip_to,
    tool_name,
)
from proxy.core.rules.formats.json_calls import (
    arguments,
    bare_entries,
    entries,
    keyed_entries,
    whole_entries,
)
from proxy.core.rules.formats.literals import GemmaArguments, python_arguments
from proxy.core.rules.formats.shape import FENCE, Shape, fenced_calls
from proxy.core.rules.formats.tags import NestedElements, TaggedParameters, without_paired_layout

# These are common in prose, so they count only at the start of the answer.
ORDINARY_OPENERS = ("{", "[", FENCE, "functools", "Action:")

_M3_PREFIX = "]<]minimax[>["
_K3_ANSWER = "<|open|>response<|sep|>"
_K3_ANSWER_END = "<|close|>response<|sep|>"
_K3_TOOLS = "<|open|>tools<|sep|>"
_K3_TOOLS_END = "<|close|>tools<|sep|>"

_SEED_PARAMETERS = TaggedParameters(
    opener="<parameter=",
    header_end=">",
    closer="</parameter>",
    end="</function>",
    bare_value=without_paired_layout,
)
_K3_PARAMETERS = TaggedParameters(
    opener="<|open|>argument",
    header=r'\s+key="(?P<key>[^"]*)"(\s+type="((?P<string>string)|(?P<json>\w+))")?\s*',
    header_end="<|sep|>",
    closer="<|close|>argument<|sep|>",
    end="<|close|>call<|sep|>",
    has_escaped_keys=True,
)
_K3_ARGUMENTS = maybe(
    "<|open|>json", skip_to("<|sep|>"), arguments, "<|close|>json<|sep|>", otherwise=_K3_PARAMETERS
)
_MISTRAL_CALL = maybe(
    tool_name, maybe("[CALL_ID]", call_id()), maybe("[ARGS]"), arguments, otherwise=entries
)

FORMATS: dict[str, CallFormat] = {
    # JSON
    "mistral": Format(
        families="Mistral, Ministral, Devstral",
        call=("[TOOL_CALLS]", _MISTRAL_CALL),
    ),
    "llama_json": Format(
        families="Llama 3",
        call=(bare_entries,),
        wrappers={"<|python_tag|>": ""},
        bare_opener="{",
    ),
    "bare_list": Format(
        families="xLAM, and Mistral without its marker",
        call=(bare_entries,),
        bare_opener="[",
    ),
    "fenced": Format(
        families="Qwen2.5-Coder, Gemma 3, xLAM",
        call=(FENCE, fenced_calls, FENCE),
    ),
    "gigachat": Format(
        families="GigaChat 3",
        call=("<|message_sep|>", "function call", "<|role_sep|>", whole_entries),
    ),
    "kimi_k2": Format(
        families="Kimi K2",
        call=(
            "<|tool_call_begin|>",
            maybe("functions."),
            tool_name,
            maybe(":", call_id(keep_as="functions.{name}:{id}")),
            "<|tool_call_argument_begin|>",
            arguments,
            maybe("<|tool_call_end|>"),
        ),
        wrappers={"<|tool_calls_section_begin|>": "<|tool_calls_section_end|>"},
    ),
    "command_r": Format(
        families="Command R+",
        call=("Action:", "```json", entries, "```"),
    ),
    "phi": Format(
        families="Phi-4-mini, FireFunction",
        call=("functools", entries),
    ),
    "apertus": Format(
        families="Apertus",
        call=(keyed_entries,),
        wrappers={"<|tools_prefix|>": "<|tools_suffix|>"},
    ),
    # Tags around raw values
    "seed": Format(
        families="Seed-OSS",
        call=("<function=", tool_name, ">", _SEED_PARAMETERS, "</function>"),
        wrappers={"<seed:tool_call>": "</seed:tool_call>"},
        needs_wrapper=True,
    ),
    "minimax_m3": Format(
        families="MiniMax M3",
        call=(
            f"{_M3_PREFIX}<invoke",
            'name="',
            tool_name,
            '">',
            NestedElements(_M3_PREFIX, parent="invoke"),
        ),
        wrappers={f"{_M3_PREFIX}<tool_call>": f"{_M3_PREFIX}</tool_call>"},
    ),
    "kimi_k3": Format(
        families="Kimi K3",
        call=(
            "<|open|>call",
            'tool="',
            tool_name,
            '"',
            skip_to("<|sep|>"),
            _K3_ARGUMENTS,
            "<|close|>call<|sep|>",
        ),
        # The tags of an empty answer may stand before the calls.
        wrappers={
            _K3_TOOLS: _K3_TOOLS_END,
            _K3_ANSWER_END + _K3_TOOLS: _K3_TOOLS_END,
            _K3_ANSWER + _K3_ANSWER_END + _K3_TOOLS: _K3_TOOLS_END,
        },
        trailer="<|close|>message<|sep|>",
    ),
    # Other notations
    "gemma": Format(
        families="Gemma 4",
        call=("<|tool_call>", "call:", tool_name, GemmaArguments('<|"|>'), closing("<tool_call|>")),
    ),
    "functiongemma": Format(
        families="FunctionGemma",
        call=(
            "<start_function_call>",
            "call:",
            tool_name,
            GemmaArguments("<escape>"),
            closing("<end_function_call>"),
        ),
    ),
    "pythonic": Format(
        families="Llama 3.2 and 4",
        call=(tool_name, python_arguments),
        wrappers={"[": "]"},
    ),
    "llama4": Format(
        families="Llama 4",
        call=(tool_name, python_arguments),
        wrappers={"<|python_start|>": "<|python_end|>"},
        is_list=True,
    ),
    # Last, since it is the least particular.
    "shape": Shape("Any other", openers=("<", "[TOOL", "[FUNC", "[CALL", "[ACTION")),
}

_DEEPSEEK_OPENERS = ("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>")

# `shape` reads all of these. Their names let a config narrow it to one family's openers.
FAMILY_SHAPES: dict[str, CallFormat] = {
    "hermes": Shape("Hermes, Qwen 2.5 and 3, Granite 3.1 and 4, Reka", ("<tool_call>",)),
    "granite": Shape("Granite 3.0", ("<|tool_call|>",)),
    "granite_20b": Shape("Granite 20B", ("<function_call>",)),
    "functionary": Shape("Functionary 3.1, Llama 3.1", ("<tool_call>", "<function=")),
    "deepseek_v3": Shape("DeepSeek V3 and R1, Cogito", _DEEPSEEK_OPENERS),
    "deepseek_v31": Shape("DeepSeek V3.1", _DEEPSEEK_OPENERS),
    "command": Shape("Command R7B and later", ("<|START_ACTION|>",)),
    "nemotron": Shape("Nemotron Nano 2", ("<TOOLCALL>",)),
    "apriel": Shape("Apriel", ("<tool_calls>",)),
    "qwen_xml": Shape("Qwen3-Coder, Qwen 3.5, Nemotron 3, Step 3.5", ("<tool_call>", "<function=")),
    "glm": Shape("GLM 4.5 and later, Ling 3, Spark, Laguna", ("<tool_call>",)),
    "dsml": Shape("DeepSeek V3.2 and V4", ("<｜DSML｜",)),
    "minimax_m2": Shape("MiniMax M2", ("<minimax:tool_call>", "<invoke")),
    "lfm2": Shape("LFM2", ("<|tool_call_start|>",)),
    "olmo": Shape("OLMo 3", ("<function_calls>",)),
}

NAMED_FORMATS = FORMATS | FAMILY_SHAPES
