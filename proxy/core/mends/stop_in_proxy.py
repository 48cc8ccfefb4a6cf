from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.model.stop_strings import all_stop_strings, watched_stop_strings
from proxy.core.text.jsonio import Json

# "stop" is an ordinary word, so it counts only beside another, or in quotes.
_SUBJECT = r"stop.?(sequence|string|word|token|param\w*)s?|(param\w*|argument|field)\W{1,3}stop"


class StopInProxy(Mend):
    """Leaves `stop` out of the request, and cuts the answer in the proxy instead.

    Refusal: Any that names the stop strings, such as `doesn't support the stopSequences field` and
    `'stop': maximum number of items is 4`

    The rule [`stop_strings`](rules.md#stop_strings) does the cutting; if you turn that off, this
    mend is off too. It is not used on more strings, or longer ones, than that rule watches.

    Gives up: The server generates to its own end, and counts those tokens. A tool call that the
    model makes after the stop string still reaches the client.
    """

    name = "stop_in_proxy"
    loss = Loss.FEATURE
    needs_rule = "stop_strings"
    effect_when_always_on = "lets the server generate past every request's stop strings"
    example = MendExample(
        "This model doesn't support the stopSequences field.", {"stop": ["\nGuest:"], "seed": 7}
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.names(_SUBJECT) or refusal.quotes("stop") or "stop" in refusal.fields:
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        watched = watched_stop_strings(body)
        if not watched or watched != all_stop_strings(body):
            return body
        return without(body, "stop")
