"""Remembers conversations, for `previous_response_id` and `item_reference`.

Each item is an entry that points at the one before it, and its key is a hash of both. So a
conversation is stored once, however often a client sends its start again. An id is an entry
without an item, which points at the item that it stands for.
"""

import hashlib

from proxy.core.clients.responses.request import input_items
from proxy.core.clients.store import Store, StoreEntry
from proxy.core.model.failure import Failure, bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

_START = b""  # the parent of a conversation's first item
_MAX_QUOTED_ID = 100
_WHAT_IS_KEPT = (
    "It keeps one only in memory, for the key that made it, unless store was false or the request"
    " failed, and within limits.max_stored_bytes and limits.max_stored_seconds"
)


class Conversation:
    """One request's view of the store."""

    def __init__(self, store: Store, owner: bytes, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._owner = hashlib.blake2s(owner).digest()  # so that the store holds no API key
        self.recalled_bytes = 0
        self._recalled_values = 0

    @property
    def owner_has_stored(self) -> bool:
        return self._store.has_owner(self._owner)

    def resolve(self, body: Json, now: float) -> Json:
        """The request, with its whole conversation in `input`."""
        new_items = input_items(body)
        previous_id = body.get("previous_response_id")
        items = []
        if previous_id:
            items = self._recall_conversation(previous_id, now)
        for item in new_items:
            if _is_reference(item):
                items.append(self._recall_item(as_text(item.get("id")), now))
            else:
                items.append(item)
        return body | {"input": items}

    def keep(self, body: Json, response: Json, now: float) -> None:
        """`body` is the resolved request."""
        if body.get("store") is False or response["status"] == "failed":
            return
        entries = _entries(body, response, now)
        size = sum(entry.size for entry in entries.values())
        if size > self._limits.max_stored_bytes:
            return  # it would only push out its owner's other conversations, and then its own start
        for key, entry in entries.items():
            self._store.put(self._owner, key, entry)

    def _recall_conversation(self, response_id: str, now: float) -> list[Json]:
        """All items up to the end of that response."""
        entry = self._use(_id_key("response", response_id), now)
        if entry is None:
            raise _response_not_found(response_id)
        items = []
        while entry.parent != _START:
            entry = self._use(entry.parent, now)
            if entry is None:
                raise _response_not_found(response_id)
            items.append(self._read(entry))
        items.reverse()
        return items

    def _recall_item(self, item_id: str, now: float) -> Json:
        id_entry = self._use(_id_key("item", item_id), now)
        if id_entry is None:
            raise _item_not_found(item_id)
        entry = self._use(id_entry.parent, now)
        if entry is None:
            raise _item_not_found(item_id)
        return self._read(entry)

    def _use(self, key: bytes, now: float) -> StoreEntry | None:
        """Gets an entry that has not expired, and renews it."""
        entry = self._store.get(self._owner, key)
        if entry is None or now - entry.last_used >= self._limits.max_stored_seconds:
            return None
        self._store.put(self._owner, key, StoreEntry(entry.parent, entry.item, now))
        return entry

    def _read(self, entry: StoreEntry) -> Json:
        """What is recalled has a request's limits, since a few references can stand for much."""
        self.recalled_bytes += len(entry.item)
        if self.recalled_bytes > self._limits.max_request_bytes:
            raise over_limit("the stored conversation", self._limits, "max_request_bytes", 413)
        self._recalled_values += jsonio.count_values(entry.item)
        if self._recalled_values > self._limits.max_json_values:
            what = "the number of values of the stored conversation"
            raise over_limit(what, self._limits, "max_json_values", 400)
        item, _ = jsonio.read(entry.item, self._limits)
        return as_object(item)


def refers_back(body: Json) -> bool:
    """Whether the request needs anything from the store."""
    if body.get("previous_response_id"):
        return True
    return any(map(_is_reference, input_items(body)))


def _is_reference(item: Json) -> bool:
    is_bare_id = item.get("type") is None and "id" in item and "role" not in item
    return is_bare_id or item.get("type") == "item_reference"


def _entries(body: Json, response: Json, now: float) -> dict[bytes, StoreEntry]:
    """The entries for a request and its response, by their keys."""
    entries: dict[bytes, StoreEntry] = {}
    latest = _START
    for item in body["input"]:
        latest = _append(entries, latest, item, now)
    for item in response["output"]:
        is_cut_call = "call_id" in item and item["status"] != "completed"
        if is_cut_call:
            continue  # the client never ran it, so no result will follow
        latest = _append(entries, latest, item, now)
        entries[_id_key("item", item["id"])] = StoreEntry(latest, b"", now)
    entries[_id_key("response", response["id"])] = StoreEntry(latest, b"", now)
    return entries


def _append(entries: dict[bytes, StoreEntry], parent: bytes, item: Json, now: float) -> bytes:
    """Returns the key of the new entry."""
    data = jsonio.write(item)
    key = hashlib.blake2s(data, key=parent).digest()
    entries[key] = StoreEntry(parent, data, now)
    return key


def _id_key(kind: str, public_id: str) -> bytes:
    return hashlib.blake2s(f"{kind} {public_id}".encode(errors="replace")).digest()


def _response_not_found(response_id: str) -> Failure:
    message = (
        f"ssefix does not have the response {response_id[:_MAX_QUOTED_ID]!r}; send the whole"
        f" conversation in 'input', in place of 'previous_response_id'. {_WHAT_IS_KEPT}"
    )
    return bad_request(message, "previous_response_not_found", param="previous_response_id")


def _item_not_found(item_id: str) -> Failure:
    message = (
        f"ssefix does not have the item {item_id[:_MAX_QUOTED_ID]!r}; send the item itself, in"
        " place of its 'item_reference' (AI SDK: providerOptions.openai.store = false)."
        f" {_WHAT_IS_KEPT}"
    )
    return bad_request(message, "item_not_found", param="input")
