import hashlib
import re
import string

from proxy.core.mends.base import Details, Mend, MendExample, call_turn, with_calls, with_messages
from proxy.core.text.jsonio import Json

_VALID = re.compile(r"[A-Za-z0-9]{9}")
_ALPHABET = string.ascii_letters + string.digits


class CallIds(Mend):
    """Hashes each call id in the history to nine letters or digits, in the call and in its result.

    Refusal: `must be a-z, A-Z, 0-9, with a length of 9`, `should be alphanumeric strings with length 9`

    Gives up: Nothing.
    """

    name = "call_ids"
    phrases = (
        "a-z, A-Z, 0-9, with a length of 9",
        "alphanumeric strings with length 9",
        ".id': string too long",
        ".tool_call_id': string too long",
    )
    example = MendExample(
        "Tool call IDs should be alphanumeric strings with length 9!",
        {
            "messages": [
                call_turn("call_1"),
                {"role": "tool", "tool_call_id": "call_1", "content": "12:00"},
            ]
        },
    )

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return True

    def apply(self, body: Json, details: Details) -> Json:
        body = with_calls(body, lambda call: _hashed(call, "id"))
        return with_messages(body, lambda message: _hashed(message, "tool_call_id"))


def _hashed(members: Json, key: str) -> Json:
    if not isinstance(given := members.get(key), str) or _VALID.fullmatch(given):
        return members
    digest = hashlib.blake2s(given.encode(errors="surrogatepass"), digest_size=9).digest()
    return members | {key: "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest)}
