"""Keeps keys out of a recording: those of the config, of the headers and of the request's body."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from proxy.config.endpoint import SECRET_NAME
from proxy.core.text.jsonio import Json
from proxy.core.text.secrets import Secrets

MASK = "***"
MAX_KEYS = 512  # from the headers; each is sought in all of a recording
_MAX_KEYS_FROM_BODY = 32  # any more are masked only where they stand

# What people give a server that needs no key. Masking it would only damage the answer.
_PLACEHOLDER = re.compile(r"[A-Za-z][a-z]{0,11}|not-needed|lm-studio|(sk-)?no-key-required")
# Below the top level the names are the users' own, and `code`, `author` or `eos_token` is no key.
_NESTED_SECRET_NAME = re.compile(
    r"(.{0,40}[_-])?(authorization|api[_-]?key|secret|password|cookie)"
    r"|((access|api|auth|authorization|bearer|id|refresh|session)[_-]?)?token",
    re.IGNORECASE,
)
_SECRET_ONLY_IN_URL = ("key", "sig", "signature")
_URL_PARAMETER = re.compile(r"(?<=[?&])(?P<name>[\w-]{1,64})=(?P<value>[^&#\s]+)")
_MAX_URL_CHARS = 4096
# The strings that a stream sends in pieces, in any of the APIs.
_PIECE = re.compile(
    rb'"(content|reasoning_content|reasoning|thinking|refusal|arguments|text|delta|partial_json'
    rb'|token)":\s?"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
)
# The Responses bridge repeats reasoning there, and with it any key that the reasoning quotes.
_BASE64_REASONING = re.compile(rb'(?<="encrypted_content":")[\w+/=]++')


class KeyMask:
    """A placeholder is masked only in errors. Any other key is masked everywhere."""

    def __init__(self, keys: Iterable[str], configured_keys: Iterable[str] = ()) -> None:
        """`configured_keys` count as real, whatever they look like."""
        self._given = list(keys)
        self._configured = list(configured_keys)
        real = [key for key in self._given if not _PLACEHOLDER.fullmatch(key)]
        self._real = Secrets([*real, *self._configured])
        self._all = Secrets([*self._given, *self._configured])

    def with_keys(self, keys: Iterable[str]) -> "KeyMask":
        return KeyMask([*self._given, *keys], self._configured)

    def in_text(self, data: bytes) -> bytes:
        return self._real.mask(data)

    def in_error(self, data: bytes) -> bytes:
        return self._all.mask(data)

    def in_body(self, body: bytes, status: int) -> bytes:
        """The length stays the same."""
        if status >= 400:
            return self.in_error(body)
        masked = self._all.mask_errors(self.in_text(body))
        if not self._real:
            return masked
        masked = self._in_pieces(masked)
        if masked == body:
            return body
        return _BASE64_REASONING.sub(lambda found: b"*" * len(found[0]), masked)

    def _in_pieces(self, body: bytes) -> bytes:
        """A model streams a key a few characters at a time."""
        spans_by_member = defaultdict(list)
        for piece in _PIECE.finditer(body):
            spans_by_member[piece[1]].append(piece.span(2))

        result = bytearray(body)
        for spans in spans_by_member.values():
            joined = b"".join(body[start:end] for start, end in spans)
            masked = self.in_text(joined)
            if masked == joined:
                continue
            position = 0
            for start, end in spans:
                length = end - start
                result[start:end] = masked[position : position + length]
                position += length
        return bytes(result)


class RequestKeys:
    """Takes the keys out of requests, and keeps them, since a reply may repeat one."""

    def __init__(self) -> None:
        self.found: set[str] = set()

    def removed_from(self, request: Json) -> Json:
        masked = self._masked_members(request)
        for name, value in request.items():
            if isinstance(value, str) and SECRET_NAME.search(name):
                masked[name] = MASK
        return masked

    def _masked_members(self, members: Json, are_headers: bool = False) -> Json:
        masked: Json = {}
        for name, value in members.items():
            if isinstance(value, dict):
                masked[name] = self._masked_members(value, are_headers=name == "headers")
            elif isinstance(value, str) and _names_a_key(name, are_headers):
                self._note(value)
                masked[name] = MASK
            elif name == "encrypted_content" and isinstance(value, str):
                masked[name] = MASK
            else:
                masked[name] = self._masked(value)
        return masked

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._masked_members(value)
        if isinstance(value, list):
            return list(map(self._masked, value))
        if isinstance(value, str) and value.startswith("http") and len(value) <= _MAX_URL_CHARS:
            return _URL_PARAMETER.sub(self._masked_parameter, value)
        return value

    def _masked_parameter(self, parameter: re.Match[str]) -> str:
        name = parameter["name"].lower()
        if name not in _SECRET_ONLY_IN_URL and not _NESTED_SECRET_NAME.fullmatch(name):
            return parameter[0]
        self._note(parameter["value"])
        return f"{parameter['name']}={MASK}"

    def _note(self, value: str) -> None:
        _, _, without_scheme = value.rpartition(" ")
        if len(self.found) < _MAX_KEYS_FROM_BODY:
            self.found.add(without_scheme.encode(errors="replace").decode())


def _names_a_key(name: str, is_header: bool) -> bool:
    if is_header:
        return bool(SECRET_NAME.search(name))
    return bool(_NESTED_SECRET_NAME.fullmatch(name))
