import hashlib
import re
import string

from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    map_calls,
    map_messages,
    message_with_call,
)
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_ID_LENGTH = 9
_VALID_ID = re.compile(rf"[A-Za-z0-9]{{{_ID_LENGTH}}}")
_ALPHABET = string.ascii_letters + string.digits


class CallIds(Mend):
    """Hashes each call id in the history to nine letters or digits, in the call and in its result.

    Refusal: `must be a-z, A-Z, 0-9, with a length of 9`,
    `should be alphanumeric strings with length 9`

    Gives up: Nothing.
    """

    name = "call_ids"
    loss = Loss.NOTHING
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
                message_with_call("call_1"),
                {"role": "tool", "tool_call_id": "call_1", "content": "12:00"},
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        body = map_calls(body, lambda call: _with_valid_id(call, "id"))
        return map_messages(body, lambda message: _with_valid_id(message, "tool_call_id"))


def _with_valid_id(members: Json, key: str) -> Json:
    call_id = members.get(key)
    if not isinstance(call_id, str) or _VALID_ID.fullmatch(call_id):
        return members
    return members | {key: _hash_id(call_id)}


def _hash_id(call_id: str) -> str:
    encoded = call_id.encode(errors="surrogatepass")
    digest = hashlib.blake2s(encoded, digest_size=_ID_LENGTH).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest)
