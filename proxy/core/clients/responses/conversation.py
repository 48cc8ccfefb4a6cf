"""Remembers conversations, for `previous_response_id` and `item_reference`.

Each item is an entry that points at the one before it, and is known by a hash of both. So a conversation takes its
room once, however often a client sends its start again. An id is an entry without an item, which points at the item
that it stands for.
"""

import hashlib

from proxy.core.clients.responses.request import input_items
from proxy.core.clients.store import Store, StoreEntry
from proxy.core.model.failure import Failure, bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_text

_START = b""  # the parent of a conversation's first item


class Conversation:
    """One request's view of the store."""

    def __init__(self, store: Store, owner: bytes, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._owner = hashlib.blake2s(owner).digest()  # so that no key is kept
        self.recalled_bytes = 0
        self._recalled_values = 0

    @property
    def owner_has_stored(self) -> bool:
        return self._store.has_owner(self._owner)

    def resolve(self, body: Json, now: float) -> Json:
        """The request, with its whole conversation in `input`."""
        given = input_items(body)
        items = (
            self._earlier(response_id, now)
            if (response_id := body.get("previous_response_id"))
            else []
        )
        items += [
            self._referenced(as_text(each.get("id")), now) if _is_reference(each) else each
            for each in given
        ]
        return body | {"input": items}

    def keep(self, body: Json, response: Json, now: float) -> None:
        """`body` is the resolved request."""
        if body.get("store") is False or response["status"] == "failed":
            return
        entries: dict[bytes, StoreEntry] = {}
        latest = _START
        for item in body["input"]:
            latest = _append(entries, latest, item, now)
        for item in response["output"]:
            if "call_id" not in item or item["status"] == "completed":  # a cut call was never made
                latest = _append(entries, latest, item, now)
                entries[_key("item", item["id"])] = StoreEntry(latest, b"", now)
        entries[_key("response", response["id"])] = StoreEntry(latest, b"", now)
        if sum(entry.size for entry in entries.values()) > self._limits.max_stored_bytes:
            return  # it would only push out its owner's others, and then its own start
        for key, entry in entries.items():
            self._store.put(self._owner, key, entry)

    def _earlier(self, response_id: str, now: float) -> list[Json]:
        items = []
        entry = self._use(_key("response", response_id), now)
        while entry and entry.parent != _START:
            if entry := self._use(entry.parent, now):
                items.append(self._read(entry))
        if not entry:
            cure = "send the whole conversation in 'input', in place of 'previous_response_id'"
            raise _missing(
                f"the response {response_id[:100]!r}",
                cure,
                "previous_response_not_found",
                "previous_response_id",
            )
        return items[::-1]

    def _referenced(self, item_id: str, now: float) -> Json:
        name = self._use(_key("item", item_id), now)
        if not (entry := name and self._use(name.parent, now)):
            cure = "send the item itself, in place of its 'item_reference' (AI SDK: providerOptions.openai.store = false)"
            raise _missing(f"the item {item_id[:100]!r}", cure, "item_not_found", "input")
        return self._read(entry)

    def _use(self, key: bytes, now: float) -> StoreEntry | None:
        entry = self._store.get(self._owner, key)
        if entry is None or now - entry.used >= self._limits.max_stored_seconds:
            return None
        self._store.put(self._owner, key, StoreEntry(entry.parent, entry.item, now))
        return entry

    def _read(self, entry: StoreEntry) -> Json:
        """What is recalled has the limits of a request, since a few references can stand for much."""
        self.recalled_bytes += len(entry.item)
        if self.recalled_bytes > self._limits.max_request_bytes:
            raise over_limit("the stored conversation", self._limits, "max_request_bytes", 413)
        self._recalled_values += jsonio.count_values(entry.item)
        if self._recalled_values > self._limits.max_json_values:
            raise over_limit(
                "the number of values of the stored conversation",
                self._limits,
                "max_json_values",
                400,
            )
        return jsonio.as_object(jsonio.read(entry.item, self._limits)[0])


def refers_back(body: Json) -> bool:
    return bool(body.get("previous_response_id")) or any(map(_is_reference, input_items(body)))


def _append(entries: dict[bytes, StoreEntry], parent: bytes, item: Json, now: float) -> bytes:
    data = jsonio.write(item)
    key = hashlib.blake2s(data, key=parent).digest()
    entries[key] = StoreEntry(parent, data, now)
    return key


def _key(kind: str, name: str) -> bytes:
    return hashlib.blake2s(f"{kind} {name}".encode(errors="replace")).digest()


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or (
        item.get("type") is None and "id" in item and "role" not in item
    )


def _missing(what: str, cure: str, code: str, param: str) -> Failure:
    why = (
        "It keeps one only in memory, for the key that made it, unless store was false or the request failed, and"
        " within limits.max_stored_bytes and limits.max_stored_seconds"
    )
    return bad_request(f"ssefix does not have {what}; {cure}. {why}", code, param=param)
