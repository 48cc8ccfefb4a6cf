"""Remembers conversations, for `previous_response_id` and `item_reference`.

Each item is a node that points at the one before it, and is known by a hash of both. So a conversation takes its
room once, however often a client sends its start again. Every key begins with its owner's.
"""

import hashlib
import threading
from collections import OrderedDict
from typing import NamedTuple

from proxy.core import jsonio
from proxy.core.failure import Failure, bad_request, over_limit
from proxy.core.jsonio import Json, as_text
from proxy.core.limits import Limits
from proxy.core.responses.request import input_items

_ENTRY_BYTES = 400  # what an entry takes beside its item


class _Entry(NamedTuple):
    parent: bytes  # of an id: the node that it stands for
    item: bytes
    used: float


class Store:
    """The least recently used goes first."""

    def __init__(self) -> None:
        self.size = 0
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._lock = threading.Lock()  # a large request is read in a thread

    def get(self, key: bytes, now: float) -> _Entry | None:
        entry = self._entries.get(key)
        if entry:
            self.put(key, entry.parent, entry.item, now)
        return entry

    def put(self, key: bytes, parent: bytes, item: bytes, now: float) -> None:
        with self._lock:
            known = self._entries.pop(key, None)
            self.size += 0 if known else len(item) + _ENTRY_BYTES
            self._entries[key] = _Entry(parent, known.item if known else item, now)

    def trim(self, limits: Limits, now: float) -> None:
        with self._lock:
            while self._entries:
                oldest = next(iter(self._entries.values()))
                if self.size <= limits.max_stored_bytes and now - oldest.used < limits.max_stored_seconds:
                    return
                self.size -= len(self._entries.popitem(last=False)[1].item) + _ENTRY_BYTES


class Conversation:
    """One request's view of the store."""

    def __init__(self, store: Store, owner: bytes, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._root = hashlib.blake2s(owner).digest()
        self._latest: bytes | None = None  # None while nothing is to be kept
        self.recalled_bytes = 0

    def resolve(self, body: Json, now: float) -> Json:
        """The request, with its whole conversation in `input`."""
        self._store.trim(self._limits, now)
        given = input_items(body)
        items = self._earlier(response_id, now) if (response_id := body.get("previous_response_id")) else []
        items += [self._referenced(as_text(each.get("id")), now) if _is_reference(each) else each for each in given]
        return body | {"input": items}

    def keep_input(self, body: Json, now: float) -> None:
        if body.get("store") is not False:
            self._latest = self._root
            for item in body["input"]:
                self._latest = self._append(self._latest, item, now)
            self._store.trim(self._limits, now)

    def keep_output(self, response: Json, now: float) -> None:
        """Only the first call counts."""
        latest, self._latest = self._latest, None
        if latest is None:
            return
        for item in response["output"]:
            if "call_id" not in item or item["status"] == "completed":  # a cut call was never made
                latest = self._append(latest, item, now)
                self._store.put(self._key("item", item["id"]), latest, b"", now)
        self._store.put(self._key("response", response["id"]), latest, b"", now)
        self._store.trim(self._limits, now)

    def _append(self, parent: bytes, item: Json, now: float) -> bytes:
        (digest := hashlib.blake2s(parent)).update(data := jsonio.write(item))
        self._store.put(digest.digest(), parent, data, now)
        return digest.digest()

    def _earlier(self, response_id: str, now: float) -> list[Json]:
        items, entry = [], self._store.get(self._key("response", response_id), now)
        while entry and entry.parent != self._root:
            if entry := self._store.get(entry.parent, now):
                items.append(self._read(entry))
        if not entry:
            cure = "send the whole conversation in 'input', in place of 'previous_response_id'"
            raise _missing(
                f"the response {response_id[:100]!r}", cure, "previous_response_not_found", "previous_response_id"
            )
        return items[::-1]

    def _referenced(self, item_id: str, now: float) -> Json:
        name = self._store.get(self._key("item", item_id), now)
        if not (entry := name and self._store.get(name.parent, now)):
            cure = (
                "send the item itself, in place of its 'item_reference' (AI SDK: providerOptions.openai.store = false)"
            )
            raise _missing(f"the item {item_id[:100]!r}", cure, "item_not_found", "input")
        return self._read(entry)

    def _read(self, entry: _Entry) -> Json:
        self.recalled_bytes += len(entry.item)
        if self.recalled_bytes > self._limits.max_request_bytes:
            raise over_limit("the stored conversation", self._limits, "max_request_bytes", 413)
        return jsonio.as_object(jsonio.read(entry.item, self._limits)[0])

    def _key(self, kind: str, name: str) -> bytes:
        return hashlib.blake2s(f"{kind} {name}".encode(errors="replace"), key=self._root).digest()


def refers_back(body: Json) -> bool:
    return bool(body.get("previous_response_id")) or any(map(_is_reference, input_items(body)))


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or (item.get("type") is None and "id" in item and "role" not in item)


def _missing(what: str, cure: str, code: str, param: str) -> Failure:
    why = (
        "It keeps one only in memory, for the key that made it, unless store was false, and within"
        " limits.max_stored_bytes and limits.max_stored_seconds"
    )
    return bad_request(f"ssefix does not have {what}; {cure}. {why}", code, param=param)
