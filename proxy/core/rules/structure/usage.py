from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_OTHER_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}


class Usage(Rule):
    """Sends usage once, last: as a `choices: []` chunk if the request set `include_usage`, else on the finish chunk.

    Symptom: Token counts read zero or far too high, or `choices[0]` raises on the last chunk.

    Of several reports the largest stands, since servers send running totals and all-zero placeholders. Vendor fields
    such as `timings` travel with it. Counts that never came are not made up. A request that sets
    `continuous_usage_stats` keeps its running totals.

    Can be wrong: A server that reports each chunk's own tokens, and no total, is undercounted.
    """

    name = "usage"
    default = True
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
        self._usage: Json = {}
        self._finish: Chunk | None = (
            None  # the latest, which may turn out to be the stream's last chunk
        )
        self._trailer: Chunk | None = None
        self._latest: Chunk | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        choice = chunk.choice
        if choice is not None and choice.get("usage") is not None:
            moved = {key: value for key, value in choice.items() if key != "usage"}
            chunk = chunk.with_body(
                {
                    **chunk.body,
                    "usage": chunk.body.get("usage") or choice["usage"],
                    "choices": [moved],
                }
            )
        reported = chunk.body.get("usage")
        if reported is None and choice is not None and not chunk.finish and self._finish is None:
            return [chunk]

        usage = _well_formed(as_object(reported))
        if usage and (_total(usage), len(usage)) >= (_total(self._usage), len(self._usage)):
            self._usage, self._latest = jsonio.merged(self._usage, usage), chunk
        else:
            self._usage = jsonio.merged(usage, self._usage)
        if choice is None:
            if earlier := self._trailer:
                chunk = chunk.with_body(jsonio.merged(earlier.body, chunk.body))
                chunk.changed_envelope_keys += earlier.changed_envelope_keys
            self._trailer = chunk
            return []
        output = [self._without_usage(self._finish)] if self._finish else []
        self._finish = None
        if chunk.finish:
            self._finish = chunk
            return output
        return output + (
            self._without_usage(chunk).unless_blank() if reported is not None else [chunk]
        )

    def flush(self, finish: str | None) -> list[Chunk]:
        last, trailer, usage, request = (
            self._finish,
            self._trailer,
            self._usage,
            self.stream.request,
        )
        self._finish, self._trailer, self._usage = None, None, {}
        if finish is None and not _total(usage):
            usage = {}  # a placeholder that was never filled in
        any_chunk = trailer or last or self._latest
        if any_chunk is None:
            return []
        totals = {
            key: value
            for key, value in (trailer.extras if trailer else {}).items()
            if key != "usage"
        }
        if usage and request.wants_usage:
            if last and last.body.get("usage") and not request.wants_running_usage:
                totals = jsonio.merged(last.extras, totals)
                last = last.with_body({**last.envelope(), "choices": last.body["choices"]})
            body = {
                **(trailer.body if trailer else any_chunk.envelope()),
                "choices": [],
                **totals,
                "usage": usage,
            }
            return [*([self._without_usage(last)] if last else []), _as(any_chunk, body)]
        if usage:
            totals["usage"] = usage
        if last is None:  # the stream failed, so there is no finish chunk to ride on
            return (
                [_as(any_chunk, any_chunk.sibling({}).body | totals)]
                if totals and request.choices == 1
                else []
            )
        body = {key: value for key, value in last.body.items() if key != "usage" or value is None}
        return [_as(last, jsonio.merged(body, totals))]

    def _without_usage(self, chunk: Chunk) -> Chunk:
        if chunk.body.get("usage") is None or self.stream.request.wants_running_usage:
            return chunk
        return chunk.with_body({key: value for key, value in chunk.body.items() if key != "usage"})


def _as(chunk: Chunk, body: Json) -> Chunk:
    same = body == chunk.body and jsonio.write(body.get("usage")) == jsonio.write(
        chunk.body.get("usage")
    )  # 5.0 == 5
    return chunk if same else chunk.with_body(body)


def _total(usage: Json) -> int:
    return sum(count for key in _COUNTS if isinstance(count := usage.get(key), int))


def _well_formed(usage: Json) -> Json:
    mended: Json = {
        key: {name: count for name, count in value.items() if count is not None}
        if isinstance(value, dict)
        else value
        for key, value in usage.items()
    }
    for key in _COUNTS:
        count = mended.get(key, mended.get(_OTHER_NAMES.get(key, key)))
        if isinstance(count, int | float) or (
            isinstance(count, str) and count.isdecimal() and len(count) < 19
        ):
            mended[key] = int(count)
        else:
            mended.pop(key, None)
    if "total_tokens" not in mended and "prompt_tokens" in mended and "completion_tokens" in mended:
        mended["total_tokens"] = mended["prompt_tokens"] + mended["completion_tokens"]
    return mended
