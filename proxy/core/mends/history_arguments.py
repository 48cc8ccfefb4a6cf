from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    function_of,
    map_calls,
    message_with_call,
)
from proxy.core.mends.loss import Loss
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json


class HistoryArguments(Mend):
    """Wraps arguments in the history that are not a JSON object, such as those of a cut call, in
    one.

    Refusal: `Failed to parse tool call arguments as JSON`, `Unterminated string starting at`

    No arguments at all become `{}`, and an object becomes its JSON text.

    Gives up: Nothing, but the key `invalid_arguments` is made up.
    """

    name = "history_arguments"
    loss = Loss.SPELLING
    phrases = (
        "Failed to parse tool call arguments",
        "invalid tool call arguments",
        "Unterminated string starting at",
    )
    phrase_regex = (
        r": line \d+ column \d+ \(char \d+\)"  # how Python's JSON errors end
        r"|arguments[^.]{0,60}(not a|must be (a |in |valid )*) ?JSON"  # within one sentence
    )
    example = MendExample(
        "Failed to parse tool call arguments as JSON",
        {"messages": [message_with_call(arguments='{"port":"Hu')]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_calls(body, _wrap_arguments)


def _wrap_arguments(call: Json) -> Json:
    function = function_of(call)
    if not function:
        return call
    text = function.get("arguments")
    if isinstance(text, dict):
        return call | {"function": function | {"arguments": jsonio.write_text(text)}}
    if text is None:
        text = ""
    if not isinstance(text, str) or _is_json_object(text):
        return call

    if text.strip() in ("", "null"):
        arguments = "{}"
    else:
        arguments = jsonio.write_text({"invalid_arguments": text})
    return call | {"function": function | {"arguments": arguments}}


def _is_json_object(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    return jsonio.is_valid(text.encode(errors="surrogatepass"))
