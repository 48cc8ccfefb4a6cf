"""Runs replies through the core, with no sockets."""

import json

from proxy.asking import Capture
from proxy.core.failure import Failure
from proxy.core.limits import Limits
from proxy.core.profiles import Policy
from proxy.core.repair import Repair
from proxy.core.request import ChatRequest
from proxy.core.stream import Stream
from proxy.replay.engine import Exchange, replay
from tests.support.strict_client import Heard


def as_bytes(body):
    return body.encode() if isinstance(body, str) else body


def reply(body, cut=False, server=""):
    """`body` is one read, or a list of them."""
    reads = [(0, as_bytes(read)) for read in (body if isinstance(body, list) else [body])]
    return Capture(200, server, reads, Failure("the connection broke", "stream_cut", broke_off=True) if cut else None)


def chat_request(**members):
    return ChatRequest({"model": "m", "stream": True, "messages": [], **members})


def outcome(*replies, rules=None, profile="auto", api=None, limits=None, **request):
    replies = [each if isinstance(each, Capture) else reply(each) for each in replies]
    return replay(
        Exchange(chat_request(**request), replies, Policy(profile, api, rules or {}), limits=limits or Limits())
    )


def repaired(*replies, **settings):
    result = outcome(*replies, **settings)
    heard = Heard(result.stream_bytes, "stream_options" in settings)
    heard.repairs = result.repairs
    return heard


def is_untouched(body, **settings):
    result = outcome(body, **settings)
    return result.stream_bytes == as_bytes(body) and not result.repairs


def begun(rules=None, profile="auto", api=None, **request):
    repair = Repair(Stream(chat_request(**request), Limits(), "seed", 1), Policy(profile, api, rules or {}))
    repair.begin()
    return repair


def released_after(events, **settings):
    """The deltas that have come out once these events are in, while the stream is still open."""
    repair = begun(**settings)
    repair.feed(as_bytes(events))
    return [chunk.delta for chunk in repair.take()]


def content_after(events, **settings):
    return "".join(delta.get("content") or "" for delta in released_after(events, **settings))


def sent(api=None, profile="auto", **request):
    return json.loads(begun(api=api, profile=profile, **request).attempt.call.body)
