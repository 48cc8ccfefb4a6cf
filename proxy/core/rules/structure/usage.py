from typing import Any, TypeGuard

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_OTHER_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_MAX_COUNT_DIGITS = 18  # any such number fits in 64 bits


class Usage(Rule):
    """Sends usage once, last: as a `choices: []` chunk if the request set `include_usage`, else on
    the finish chunk.

    Symptom: Token counts read zero or far too high, or `choices[0]` raises on the last chunk.

    Of several reports the largest stands, since servers send running totals and all-zero
    placeholders. Vendor fields such as `timings` travel with it. Counts that never came are not
    made up. A request that sets `continuous_usage_stats` keeps its running totals.

    Can be wrong: A server that reports each chunk's own tokens, and no total, is undercounted.
    """

    name = "usage"
    default = True
    tidies = True
    per_choice = False
    reads_text = False
    example = RuleExample(
        [
            {
                "choices": [{"delta": {"content": "No"}}],
                "usage": {"prompt_tokens": 5, "completion_tokens": 1},
            },
            {
                "choices": [{"delta": {"content": "on"}}],
                "usage": {"prompt_tokens": 5, "completion_tokens": 2},
            },
        ]
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._usage: Json = {}  # all reports so far, merged
        self._largest_report: Chunk | None = None
        self._held_finish: Chunk | None = None  # it may turn out to be the stream's last chunk
        self._trailer: Chunk | None = None  # all chunks without a choice, merged

    def feed(self, chunk: Chunk) -> list[Chunk]:
        choice = chunk.choice
        if choice is not None and choice.get("usage") is not None:
            chunk = _with_usage_at_top_level(chunk, choice)
        has_report = chunk.body.get("usage") is not None
        if not has_report and choice is not None and not chunk.finish and self._held_finish is None:
            return [chunk]  # nearly every chunk

        if has_report:
            self._add_report(chunk)
        if choice is None:
            self._add_to_trailer(chunk)
            return []

        output = []
        if self._held_finish is not None:
            output.append(self._without_usage(self._held_finish))
            self._held_finish = None
        if chunk.finish:
            self._held_finish = chunk
        elif has_report:
            output += self._without_usage(chunk).unless_blank()
        else:
            output.append(chunk)
        return output

    def flush(self, finish: str | None) -> list[Chunk]:
        if finish is None and not _total(self._usage):
            self._usage = {}  # a placeholder that was never filled in
        source = self._trailer or self._held_finish or self._largest_report
        if source is None:
            return []
        vendor_fields = {}
        if self._trailer is not None:
            vendor_fields = _without_usage_key(self._trailer.extras)
        if self._usage and self.stream.request.wants_usage:
            return self._end_with_usage_chunk(source, vendor_fields)
        return self._end_with_finish_chunk(source, vendor_fields)

    def _add_report(self, chunk: Chunk) -> None:
        usage = _well_formed(as_object(chunk.body["usage"]))
        if usage and _size(usage) >= _size(self._usage):
            self._usage = jsonio.merged(self._usage, usage)
            self._largest_report = chunk
        else:
            self._usage = jsonio.merged(usage, self._usage)

    def _add_to_trailer(self, chunk: Chunk) -> None:
        earlier = self._trailer
        if earlier is not None:
            chunk = chunk.with_body(jsonio.merged(earlier.body, chunk.body))
            chunk.changed_envelope_keys += earlier.changed_envelope_keys
        self._trailer = chunk

    def _end_with_usage_chunk(self, source: Chunk, vendor_fields: Json) -> list[Chunk]:
        """`source` is the chunk that the usage chunk is made from."""
        output = []
        finish = self._held_finish
        if finish is not None:
            if finish.body.get("usage") and not self.stream.request.wants_running_usage:
                # The vendor fields beside the finish's usage move with it.
                vendor_fields = jsonio.merged(finish.extras, vendor_fields)
                finish = finish.with_body({**finish.envelope(), "choices": finish.body["choices"]})
            output.append(self._without_usage(finish))

        members = source.envelope()
        if self._trailer is not None:
            members = self._trailer.body
        body = {**members, "choices": [], **vendor_fields, "usage": self._usage}
        output.append(_with_body_if_changed(source, body))
        return output

    def _end_with_finish_chunk(self, source: Chunk, vendor_fields: Json) -> list[Chunk]:
        """If the stream failed there is no finish chunk, and an empty one is made from `source`."""
        totals = dict(vendor_fields)
        if self._usage:
            totals["usage"] = self._usage

        finish = self._held_finish
        if finish is None:
            if not totals or self.stream.request.choice_count != 1:
                return []
            return [_with_body_if_changed(source, source.sibling({}).body | totals)]
        body = finish.body
        if body.get("usage") is not None:
            body = _without_usage_key(body)
        return [_with_body_if_changed(finish, jsonio.merged(body, totals))]

    def _without_usage(self, chunk: Chunk) -> Chunk:
        if chunk.body.get("usage") is None or self.stream.request.wants_running_usage:
            return chunk
        return chunk.with_body(_without_usage_key(chunk.body))


def _without_usage_key(members: Json) -> Json:
    return {key: value for key, value in members.items() if key != "usage"}


def _with_usage_at_top_level(chunk: Chunk, choice: Json) -> Chunk:
    body = dict(chunk.body)
    if not body.get("usage"):
        body["usage"] = choice["usage"]
    body["choices"] = [_without_usage_key(choice)]
    return chunk.with_body(body)


def _with_body_if_changed(chunk: Chunk, body: Json) -> Chunk:
    if body != chunk.body:
        return chunk.with_body(body)
    # To Python 5.0 equals 5, but not to a typed client.
    if jsonio.write(body.get("usage")) != jsonio.write(chunk.body.get("usage")):
        return chunk.with_body(body)
    return chunk


def _size(usage: Json) -> tuple[int, int]:
    """Orders reports by their tokens, and then by their number of members."""
    return _total(usage), len(usage)


def _total(usage: Json) -> int:
    total = 0
    for key in _COUNTS:
        count = usage.get(key)
        if isinstance(count, int):
            total += count
    return total


def _well_formed(reported: Json) -> Json:
    """With integer counts under their standard names, and without null details."""
    usage: Json = {}
    for key, value in reported.items():
        if isinstance(value, dict):
            value = {name: count for name, count in value.items() if count is not None}
        usage[key] = value

    for key in _COUNTS:
        count = usage.get(key)
        if key not in usage and key in _OTHER_NAMES:
            count = usage.get(_OTHER_NAMES[key])
        if _is_count(count):
            usage[key] = int(count)
        else:
            usage.pop(key, None)

    has_both_parts = "prompt_tokens" in usage and "completion_tokens" in usage
    if has_both_parts and "total_tokens" not in usage:
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    return usage


def _is_count(value: object) -> TypeGuard[int | float | str]:
    if isinstance(value, str):
        return value.isdecimal() and len(value) <= _MAX_COUNT_DIGITS
    return isinstance(value, int | float)
