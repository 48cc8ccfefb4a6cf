"""What the proxy learns from one request for the next, and the advice that it logs, once each."""

import math
import time
from dataclasses import dataclass

from proxy.config.schema import Upstream
from proxy.core.apis.ollama_request import think_setting
from proxy.core.repair import Detour, Repair
from proxy.core.request import ChatRequest
from proxy.serving.log import log

_RECOVERIES_IN_A_ROW = 2
_KEEP_SECONDS = 600
_MAX_MODELS = 1024  # model names come from clients


@dataclass
class _Lesson:
    recoveries: int = 0
    detour: Detour | None = None
    until: float = 0


class Lessons:
    def __init__(self) -> None:
        self._lessons: dict[tuple[str, str], _Lesson] = {}
        self._said: set[tuple[str, str]] = set()

    def detour(self, upstream: Upstream, request: ChatRequest) -> Detour | None:
        lesson = self._lessons.get(_key(upstream, request))
        return lesson.detour if lesson and request.stream and time.monotonic() < lesson.until else None

    def learn(self, upstream: Upstream, repair: Repair, taken: Detour | None, answered: bool) -> None:
        request, settings = repair.stream.request, repair.attempt.settings
        self._advise(upstream, repair)
        if not answered or not request.stream:
            return
        key = _key(upstream, request)
        if not repair.asked_again:
            if taken is None or settings.api != (taken.api or "ollama"):
                self._lessons.pop(key, None)  # the usual route works, or the detour no longer does
            return
        lesson = self._lessons[key] = self._lessons.pop(key, _Lesson())
        if len(self._lessons) > _MAX_MODELS:
            del self._lessons[next(iter(self._lessons))]
        lesson.recoveries += 1
        if repair.recognised == "ovai" and settings.api == "ollama":
            lesson.detour, lesson.until = Detour(profile="ovai"), math.inf
            self._say_once(upstream, 'is OVAI, whose /v1 streams are empty; profile = "ovai" saves the first try')
        elif lesson.recoveries >= _RECOVERIES_IN_A_ROW:
            lesson.detour = Detour(api=settings.api, unset_think=settings.unset_think)
            lesson.recoveries, lesson.until = 0, time.monotonic() + _KEEP_SECONDS
            setting = 'profile = "ovai"' if settings.unset_think else f'api = "{settings.api}"'
            message = "%s streamed nothing twice in a row for model %r, so that goes through %s for ten minutes; "
            log.warning(message + "%s makes it permanent", upstream, key[1], settings.api, setting)

    def _advise(self, upstream: Upstream, repair: Repair) -> None:
        settings, repairs = repair.attempt.settings, repair.repairs
        if (
            "llamacpp" in (repair.recognised, upstream.policy.profile)
            and repairs["tag_fragment"]
            and repairs["split_content"]
        ):
            advice = 'profile = "granite" makes the answer stream as it is generated'
            self._say_once(upstream, f"has llama.cpp's Granite parser bug, which holds the answer back; {advice}")
        if settings.api == "ollama" and settings.unset_think and think_setting(repair.stream.request) is not None:
            self._say_once(upstream, "is asked with think: null to get any text, so reasoning_effort has no effect")

    def _say_once(self, upstream: Upstream, advice: str) -> None:
        if (upstream.name, advice) not in self._said:
            self._said.add((upstream.name, advice))
            log.warning("%s %s", upstream, advice)


def _key(upstream: Upstream, request: ChatRequest) -> tuple[str, str]:
    return upstream.name, request.model[:256]
