"""The ways in which models write tool calls as text.

Each is one entry of `FORMATS`. See grammar.py for the parts that an entry is made of.
"""

from proxy.core.rules.formats.grammar import Format, call_id, closing, maybe, skip_to, tool_name
from proxy.core.rules.formats.json_calls import arguments, bare_entry, entries, keyed_entries
from proxy.core.rules.formats.literals import GemmaArguments, python_arguments
from proxy.core.rules.formats.tags import NestedElements, TaggedParameters

# These are common in prose, so they count only at the start of the message.
ORDINARY_OPENERS = ("{", "[", "functools", "Action:")

_TOOL_CALL_WRAPPER = {"<tool_call>": "</tool_call>"}
_DEEPSEEK_WRAPPER = {"<｜tool▁calls▁begin｜>": "<｜tool▁calls▁end｜>"}
_DEEPSEEK_CALL = "<｜tool▁call▁begin｜>"
_DEEPSEEK_SEP = "<｜tool▁sep｜>"
_DEEPSEEK_END = "<｜tool▁call▁end｜>"
_M3_PREFIX = "]<]minimax[>["
_K3_ANSWER = "<|open|>response<|sep|>"
_K3_ANSWER_END = "<|close|>response<|sep|>"
_K3_TOOLS = "<|open|>tools<|sep|>"
_K3_TOOLS_END = "<|close|>tools<|sep|>"

_QWEN_PARAMETERS = TaggedParameters(
    opener="<parameter=",
    header_end=">",
    closer="</parameter>",
    end="</function>",
    has_newlines=True,
    may_be_unclosed=True,
)
_SEED_PARAMETERS = TaggedParameters(
    opener="<parameter=",
    header_end=">",
    closer="</parameter>",
    end="</function>",
)
_GLM_PARAMETERS = TaggedParameters(
    opener="<arg_key>",
    header=r"(?P<key>[^<]*)</arg_key>\s*",
    header_end="<arg_value>",
    closer="</arg_value>",
    end="</tool_call>",
)
_DSML_PARAMETERS = TaggedParameters(
    opener="<｜DSML｜parameter",
    header=r'\s+name="(?P<key>[^"]*)"(\s+string="((?P<string>true)|(?P<json>false))")?\s*',
    header_end=">",
    closer="</｜DSML｜parameter>",
    end="</｜DSML｜invoke>",
)
_M2_PARAMETERS = TaggedParameters(
    opener="<parameter name=",
    header=r"""["']?(?P<key>[^"']*)["']?\s*""",
    header_end=">",
    closer="</parameter>",
    end="</invoke>",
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

FORMATS = {
    # JSON in a wrapper
    "hermes": Format(
        families="Hermes, Qwen 2.5 and 3, Granite 3.1 and 4, Reka",
        call=(entries,),
        wrappers=_TOOL_CALL_WRAPPER,
    ),
    "mistral": Format(
        families="Mistral, Ministral, Devstral",
        call=("[TOOL_CALLS]", _MISTRAL_CALL),
    ),
    "granite": Format(
        families="Granite 3.0",
        call=("<|tool_call|>", entries),
    ),
    "granite_20b": Format(
        families="Granite 20B",
        call=("<function_call>", entries, maybe("</function_call>")),
    ),
    "llama_json": Format(
        families="Llama 3",
        call=(bare_entry,),
        wrappers={"<|python_tag|>": ""},
        bare_opener="{",
    ),
    "functionary": Format(
        families="Functionary 3.1, Llama 3.1",
        call=("<function=", tool_name, ">", arguments, closing("</function>")),
        wrappers=_TOOL_CALL_WRAPPER,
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
    "deepseek_v3": Format(
        families="DeepSeek V3 and R1, Cogito",
        call=(
            _DEEPSEEK_CALL,
            "function",
            _DEEPSEEK_SEP,
            tool_name,
            "```json",
            arguments,
            "```",
            closing(_DEEPSEEK_END),
        ),
        wrappers=_DEEPSEEK_WRAPPER,
    ),
    "deepseek_v31": Format(
        families="DeepSeek V3.1",
        call=(_DEEPSEEK_CALL, tool_name, _DEEPSEEK_SEP, arguments, closing(_DEEPSEEK_END)),
        wrappers=_DEEPSEEK_WRAPPER,
    ),
    "command": Format(
        families="Command R7B and later",
        call=(entries,),
        wrappers={"<|START_ACTION|>": "<|END_ACTION|>"},
    ),
    "command_r": Format(
        families="Command R+",
        call=("Action:", "```json", entries, "```"),
    ),
    "nemotron": Format(
        families="Nemotron Nano 2",
        call=(entries,),
        wrappers={"<TOOLCALL>": "</TOOLCALL>"},
    ),
    "apriel": Format(
        families="Apriel",
        call=(entries,),
        wrappers={"<tool_calls>": "</tool_calls>"},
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
    "qwen_xml": Format(
        families="Qwen3-Coder, Qwen 3.5, Nemotron 3, Step 3.5",
        call=("<function=", tool_name, ">", _QWEN_PARAMETERS, "</function>"),
        wrappers=_TOOL_CALL_WRAPPER,
    ),
    "seed": Format(
        families="Seed-OSS",
        call=("<function=", tool_name, ">", _SEED_PARAMETERS, "</function>"),
        wrappers={"<seed:tool_call>": "</seed:tool_call>"},
        needs_wrapper=True,
    ),
    "glm": Format(
        families="GLM 4.5 and later, Ling 3, Spark, Laguna",
        call=("<tool_call>", tool_name, _GLM_PARAMETERS, closing("</tool_call>")),
    ),
    "dsml": Format(
        families="DeepSeek V3.2 and V4",
        call=("<｜DSML｜invoke", 'name="', tool_name, '">', _DSML_PARAMETERS, "</｜DSML｜invoke>"),
        wrappers={
            "<｜DSML｜function_calls>": "</｜DSML｜function_calls>",
            "<｜DSML｜tool_calls>": "</｜DSML｜tool_calls>",
        },
    ),
    "minimax_m2": Format(
        families="MiniMax M2",
        call=(
            "<invoke",
            "name=",
            maybe('"'),
            tool_name,
            maybe('"'),
            ">",
            _M2_PARAMETERS,
            "</invoke>",
        ),
        wrappers={"<minimax:tool_call>": "</minimax:tool_call>"},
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
    "lfm2": Format(
        families="LFM2",
        call=(tool_name, python_arguments),
        wrappers={"<|tool_call_start|>": "<|tool_call_end|>"},
        is_list=True,
    ),
    "olmo": Format(
        families="OLMo 3",
        call=(tool_name, python_arguments),
        wrappers={"<function_calls>": "</function_calls>"},
    ),
}
