from proxy.core.mends.base import Details, Mend, MendExample, call_turn, with_calls
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object


class HistoryArguments(Mend):
    """Wraps arguments in the history that are not a JSON object, such as those of a cut call, in one.

    Refusal: `Failed to parse tool call arguments as JSON`, `Unterminated string starting at`

    No arguments at all become `{}`.

    Gives up: Nothing, but the key `invalid_arguments` is made up.
    """

    name = "history_arguments"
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
        {"messages": [call_turn(arguments='{"port":"Hu')]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return with_calls(body, _wrapped)


def _wrapped(call: Json) -> Json:
    function = as_object(call.get("function"))
    text = "" if function.get("arguments") is None else function["arguments"]
    if not function or not isinstance(text, str):
        return call
    if text.lstrip().startswith("{") and jsonio.is_valid(text.encode(errors="surrogatepass")):
        return call
    arguments = {} if text.strip() in ("", "null") else {"invalid_arguments": text}
    return call | {"function": function | {"arguments": jsonio.write_text(arguments)}}
