from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    function_of,
    said,
    without,
)
from proxy.core.mends.calls_as_text import CallsAsText
from proxy.core.mends.instructions import with_standing_instruction
from proxy.core.mends.loss import Loss
from proxy.core.mends.prompt_schema import NO_FORMAT, PromptSchema, asks_for_json
from proxy.core.mends.prompt_tool_choice import PromptToolChoice
from proxy.core.mends.refusal import Refusal
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list

INSTRUCTION = """\
You can call these tools:
{tools}

To call one, reply with only this:
<tool_call>{{"name": "TOOL_NAME", "arguments": {{"PARAMETER": "VALUE"}}}}</tool_call>
Once you have its result, answer the user in {form}."""

_TOOLS = r"(tools?|tool.(use|calls?|calling)|functions?|function.(calls?|calling))"
# "parallel tool calls" and "tool choice" are other features.
_SUBJECT = (
    rf"((not|doesnt|dont|no endpoints found that) support\w*( for)?) {_TOOLS}"
    r"(?![ _](choice|role|type|mess))"
    rf"|(?<!parallel )(?<!multiple )(?<!custom )(?<!of ){_TOOLS}( param\w*)? (is|are) "
    r"(currently )?(not (currently |yet )?(supported|enabled|available)|unsupported|disabled)"
    r"|unsupported (param\w*|field):? tools"
)

# What each server's refusal has in it, and that server's own cure.
_CURES = {
    "requires --jinja": "start llama.cpp with --jinja",
    "--tool-call-parser": "start vLLM with --enable-auto-tool-choice and a --tool-call-parser",
    "does not support tools": "in Ollama, use a model whose template has .Tools",
}


class PromptTools(Mend):
    """Describes the tools in the prompt, for a server that takes none.

    Refusal: Any that says that tools are not supported, such as `does not support tools`,
    `tools param requires --jinja flag`, `tool choice requires --enable-auto-tool-choice`

    Earlier calls and results become text, and so do `tool_choice` and a JSON `response_format`. The
    model's calls are read by [`text_tool_calls`](rules.md#text_tool_calls), whose `formats` must
    take `<tool_call>`; if you turn that rule off, this mend is off too. Set it to `true` for a
    server that ignores tools without a word.

    Gives up: This is second best. Nothing forces the model to keep to a schema or to `tool_choice`,
    and it may have learnt another form of calls. [How well it works](#tools-in-the-prompt).
    """

    name = "prompt_tools"
    loss = Loss.FEATURE
    needs_rule = "text_tool_calls"
    example = MendExample(
        "smollm2 does not support tools",
        {"messages": [said("user", "When?")], "tools": [{"function": {"name": "tide"}}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The detail is the sign of the server, if it is known."""
        for sign in _CURES:
            if sign in refusal.complaint:
                return (sign,)
        if refusal.names(_SUBJECT) or "tools" in refusal.fields:
            return ()
        return None

    def advice(self, details: Details) -> str:
        advice = "The tools are described in the prompt, which is second best"
        if details:
            return f"{advice}; for the server's own tool calls, {_CURES[details[0]]}"
        return advice

    def apply(self, body: Json, details: Details) -> Json:
        tools = as_list(body.get("tools"))
        has_callable_tools = bool(tools) and body.get("tool_choice") != "none"
        body = CallsAsText().apply(body, ())
        body = PromptToolChoice().apply(body, ())
        if has_callable_tools:
            lines = [jsonio.write_text(_description(tool)) for tool in tools]
            form = "JSON" if asks_for_json(body) else "plain words"
            instruction = INSTRUCTION.format(tools="\n".join(lines), form=form)
            # A server that enforces JSON would not let the model write a call.
            body = PromptSchema().apply(body, (NO_FORMAT,))
            body = with_standing_instruction(body, instruction)
        return without(body, "tools", "tool_choice", "parallel_tool_calls")


def _description(tool: object) -> object:
    return without(function_of(tool), "strict") or tool
