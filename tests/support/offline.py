"""Runs replies through the core, with no sockets."""

import json

from proxy.core.clients import BRIDGED_APIS
from proxy.core.clients.base import ClientRequest, Translation
from proxy.core.clients.chat.api import ChatApi
from proxy.core.clients.chat.encoder import chat_encoder
from proxy.core.mends.modes import mends_from_config
from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.rules.selection import rules_from_config
from proxy.core.servers.policy import Policy
from proxy.core.servers.target import Target
from proxy.core.session.events import Ask, Finish, Respond, Send, Tokenize
from proxy.core.session.memory import Memory
from proxy.core.session.outbox import Heartbeats
from proxy.core.session.report import Report
from proxy.core.session.session import open_session
from proxy.core.session.states import SessionState
from proxy.core.text.secrets import Secrets
from proxy.recording.exchange import Capture, Exchange
from proxy.recording.replay import replay
from tests.support.strict_client import Heard


def as_bytes(body):
    return body.encode() if isinstance(body, str) else body


def policy_of(profile="auto", api=None, rules=None, mends=None):
    """Its rules and mends are written as in a config."""
    modes = {} if mends is None else mends_from_config(mends)
    return Policy(profile, api, rules_from_config(rules or {}), modes)


def reply(body, cut=False, server=""):
    """`body` is one read, or a list of them."""
    reads = [(0, as_bytes(read)) for read in (body if isinstance(body, list) else [body])]
    failure = Failure("the connection broke", "stream_cut", broke_off=True) if cut else None
    return Capture(200, server, reads, failure)


def chat_request(**members):
    return ChatRequest({"model": "m", "stream": True, "messages": [], **members})


def outcome(*replies, rules=None, mends=None, profile="auto", api=None, limits=None, **request):
    replies = [each if isinstance(each, Capture) else reply(each) for each in replies]
    policy = policy_of(profile, api, rules or {}, mends)
    exchange = Exchange(chat_request(**request), replies, policy, limits=limits or Limits())
    return replay(exchange)


def repaired(*replies, **settings):
    result = outcome(*replies, **settings)
    heard = Heard(result.stream_bytes, "stream_options" in settings)
    heard.repairs = result.repairs
    return heard


def is_untouched(body, **settings):
    result = outcome(body, **settings)
    return result.stream_bytes == as_bytes(body) and not result.repairs


class Script:
    """Drives a session by hand, and keeps what it asks for and sends.

    Time stands still unless `now` is set. `responses` is a request in that API, whose route the
    session chooses, and `bridged` is one that is bridged in any case. `api` names another API.
    """

    def __init__(
        self,
        *policies,
        memory=None,
        heartbeats=(),
        observers=(),
        limits=None,
        now=0,
        responses=None,
        bridged=None,
        keys=(),
        api="responses",
        **members,
    ):
        targets = [
            Target(f"u{number}", "test", policy, 3600, Secrets(keys))
            for number, policy in enumerate(policies or [policy_of()])
        ]
        limits = limits or Limits()
        if responses or bridged:
            request = _bridged_request(BRIDGED_APIS[api], responses or bridged, limits)
        else:
            request = _chat_client_request(members, limits)
        if bridged:
            request.translation = request.api.translate(request, now)
        self.request = request
        self.report = Report()
        self.session = open_session(
            request, targets, memory or Memory(), self.report, observers, Heartbeats(*heartbeats)
        )
        self.now = now
        self.events = []
        self.tell("start")

    def tell(self, what, *given):
        events = getattr(self.session, what)(*given, self.now)
        self.events += events
        if any(isinstance(event, Tokenize) for event in events):
            self.tell("receive_tokens", None)
        if self.session.state is SessionState.ENDING:
            self.tell("tick")
        return self

    def head(self, status=200, **headers):
        return self.tell("receive_head", status, headers)

    def feed(self, *reads):
        for data in reads:
            self.tell("receive_body", as_bytes(data))
        return self

    def feed_while_open(self, reads):
        for data in reads:
            if self.session.state is SessionState.REPAIRING:
                self.feed(data)
        return (self.end() if self.session.state is SessionState.REPAIRING else self).wait(60)

    def end(self, failure=None):
        return self.tell("receive_end", failure)

    def wait(self, seconds):
        until = self.now + seconds
        while self.session.deadline <= until:
            self.now = self.session.deadline
            self.tell("tick")
        self.now = until
        return self

    @property
    def calls(self):
        return [event.call for event in self.events if isinstance(event, Ask)]

    @property
    def status(self):
        (head,) = [event for event in self.events if isinstance(event, Respond)]
        return head.status

    @property
    def body(self):
        return b"".join(event.data for event in self.events if isinstance(event, Send | Finish))


def _chat_client_request(members, limits):
    chat = chat_request(**members)
    translation = Translation(chat, chat_encoder(chat.stream, limits))
    return ClientRequest(ChatApi(), CHAT_PATH, b"", limits, "seed", 1, translation=translation)


def _bridged_request(api, members, limits):
    body = json.dumps({"model": "m", "stream": True, **members}).encode()
    request = ClientRequest(api, api.own_route, body, limits, "seed", 1)
    request.read(now=0)
    return request


def begun(rules=None, profile="auto", api=None, server="", **request):
    return Script(policy_of(profile, api, rules or {}), **request).head(server=server)


def released_after(events, **settings):
    """The deltas that have come out once these events are in, while the stream is still open."""
    lines = begun(**settings).feed(events).body.split(b"\n")
    return [
        json.loads(line[6:])["choices"][0]["delta"] for line in lines if line.startswith(b"data: {")
    ]


def content_after(events, **settings):
    return "".join(delta.get("content") or "" for delta in released_after(events, **settings))


def sent(api=None, profile="auto", **request):
    """The body of the first call."""
    script = Script(policy_of(profile, api), **request)
    if not script.calls:
        raise script.report.ending
    return json.loads(script.calls[0].body)
