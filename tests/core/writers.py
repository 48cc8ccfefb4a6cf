"""Writes calls as each family's models do."""

import json

J = json.dumps


def raw(value):
    return value if isinstance(value, str) else J(value)


def each(call, between="", around="{}"):
    before, after = around.split("{}")
    return lambda calls: before + between.join(call(*one) for one in calls) + after


def entry(name, arguments):
    return J({"arguments": arguments, "name": name})


def tagged(call, parameter):
    def write(name, arguments):
        spelled = (
            parameter.format(
                key=key,
                value=raw(value),
                string=J(is_string),
                type="string" if is_string else "object",
            )
            for key, value in arguments.items()
            for is_string in [isinstance(value, str)]
        )
        return call.format(name=name, parameters="".join(spelled))

    return write


def elements(value):
    if not isinstance(value, dict | list):
        return raw(value)
    members = value.items() if isinstance(value, dict) else [("item", item) for item in value]
    return "".join(f"{M3}<{key}>{elements(member)}{M3}</{key}>" for key, member in members)


def python(name, arguments):
    return name + "(" + ", ".join(f"{key}={value!r}" for key, value in arguments.items()) + ")"


def gemma(value, quote):
    if isinstance(value, dict):
        members = ", ".join(f"{key}:{gemma(member, quote)}" for key, member in value.items())
        return "{" + members + "}"
    if isinstance(value, list):
        return "[" + ",".join(gemma(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else J(value)


def deepseek(call):
    def write_call(name, arguments):
        return f"<｜tool▁call▁begin｜>{call.format(name, J(arguments))}<｜tool▁call▁end｜>"

    return each(write_call, "\n", "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>")


def command(name, arguments):
    return J({"tool_call_id": "0", "tool_name": name, "parameters": arguments})


M3, QUOTE = "]<]minimax[>[", '<|"|>'
FUNCTION = "<function={name}>\n{parameters}</function>"
WRITERS = {
    "hermes": each(lambda *call: f"<tool_call>\n{entry(*call)}\n</tool_call>", "\n"),
    "mistral": each(
        lambda name, arguments: f"[TOOL_CALLS]{name}[CALL_ID]a1b2c3d4e[ARGS]{J(arguments)}"
    ),
    "shape": each(lambda *call: f"<|sea_function_call|>{entry(*call)}<|end_of_sea|>"),
    "bare_list": each(entry, ", ", "[{}]"),
    "fenced": each(entry, ", ", "```json\n[{}]\n```"),
    "gigachat": each(lambda *call: f"<|message_sep|>\n\nfunction call<|role_sep|>{entry(*call)}"),
    "granite": each(entry, ",", "<|tool_call|>[{}]"),
    "granite_20b": each(lambda *call: f"<function_call> {entry(*call)}", "\n"),
    "llama_json": each(entry, ";"),
    "functionary": each(lambda name, arguments: f"<function={name}>{J(arguments)}</function>"),
    "kimi_k2": each(
        lambda name, arguments: (
            f"<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{J(arguments)}"
        ),
        "<|tool_call_end|>",
        "<|tool_calls_section_begin|>{}<|tool_calls_section_end|>",
    ),
    "deepseek_v3": deepseek("function<｜tool▁sep｜>{}\n```json\n{}```"),
    "deepseek_v31": deepseek("{}<｜tool▁sep｜>{}"),
    "command": each(command, ",\n", "<|START_ACTION|>[\n{}\n]<|END_ACTION|>"),
    "command_r": each(command, ",\n", "Action:\n```json\n[{}]\n```"),
    "nemotron": each(entry, ", ", "<TOOLCALL>[{}]</TOOLCALL>"),
    "apriel": each(entry, ", ", "<tool_calls>[{}]</tool_calls>"),
    "phi": each(entry, ", ", "functools[{}]"),
    "apertus": each(
        lambda name, arguments: J({name: arguments}), ", ", "<|tools_prefix|>[{}]<|tools_suffix|>"
    ),
    "qwen_xml": each(
        tagged(
            f"<tool_call>\n{FUNCTION}\n</tool_call>", "<parameter={key}>\n{value}\n</parameter>\n"
        ),
        "\n",
    ),
    "seed": each(
        tagged(FUNCTION, "<parameter={key}>\n{value}\n</parameter>\n"),
        "\n",
        "<seed:tool_call>{}</seed:tool_call>",
    ),
    "glm": each(
        tagged(
            "<tool_call>{name}\n{parameters}</tool_call>",
            "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>",
        )
    ),
    "dsml": each(
        tagged(
            '<｜DSML｜invoke name="{name}">\n{parameters}</｜DSML｜invoke>\n',
            '<｜DSML｜parameter name="{key}" string="{string}">{value}</｜DSML｜parameter>\n',
        ),
        around="<｜DSML｜tool_calls>\n{}</｜DSML｜tool_calls>",
    ),
    "minimax_m2": each(
        tagged(
            '<invoke name="{name}">\n{parameters}</invoke>\n',
            '<parameter name="{key}">{value}</parameter>\n',
        ),
        around="<minimax:tool_call>\n{}</minimax:tool_call>",
    ),
    "minimax_m3": each(
        lambda name, arguments: f'{M3}<invoke name="{name}">{elements(arguments)}{M3}</invoke>\n',
        around=f"{M3}<tool_call>\n{{}}{M3}</tool_call>",
    ),
    "kimi_k3": each(
        tagged(
            '<|open|>call tool="{name}" index="1"<|sep|>{parameters}<|close|>call<|sep|>',
            '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>',
        ),
        around="<|close|>response<|sep|><|open|>tools<|sep|>{}<|close|>tools<|sep|><|close|>message<|sep|>",
    ),
    "gemma": each(
        lambda name, arguments: f"<|tool_call>call:{name}{gemma(arguments, QUOTE)}<tool_call|>"
    ),
    "functiongemma": each(
        lambda name, arguments: (
            f"<start_function_call>call:{name}{gemma(arguments, '<escape>')}<end_function_call>"
        )
    ),
    "pythonic": each(python, ", ", "[{}]"),
    "llama4": each(python, ", ", "<|python_start|>[{}]<|python_end|>"),
    "lfm2": each(python, ",", "<|tool_call_start|>{}<|tool_call_end|>"),
    "olmo": each(python, "\n", "<function_calls>{}</function_calls>"),
    "harmony": each(
        lambda name, arguments: (
            f"<|channel|>commentary to=functions.{name}<|message|>{J(arguments)}"
        ),
        "<|call|><|start|>assistant",
    ),
}
