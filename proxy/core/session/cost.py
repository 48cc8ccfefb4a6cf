"""How long a piece of work may take, judged before it is done.

Its cost is the number of characters that rules may have to read. The hardest text takes about 10 µs
a character, so work below `HEAVY` holds other streams up for less than 0.1 s.
"""

from proxy.core.model.request import ChatRequest

HEAVY = 2**13

_JSON_BYTES_PER_CHARACTER = 16
_CHARACTERS_PER_SCHEMA = 10


def cost_of_json(size: int) -> int:
    """For JSON of this many bytes, which is read in C, and then gone over by its values."""
    return size // _JSON_BYTES_PER_CHARACTER


def cost_of_mending(request: ChatRequest) -> int:
    """Several mends go over every schema, and a reference may stand for any number of them."""
    if request.has_schema_references:
        return cost_of_json(request.size) + HEAVY
    return cost_of_json(request.size) + request.schema_count * _CHARACTERS_PER_SCHEMA
