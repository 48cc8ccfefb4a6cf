"""Asks Ollama for its context once the client has its answer, to learn if the prompt was cut."""

import asyncio
import time

from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.servers import ollama_context
from proxy.core.session.advice import advise_on_hint
from proxy.core.session.attempts import ChatAttempt
from proxy.serving.routes.caller import Caller
from proxy.serving.routes.context import RequestContext

_LOOKUP = UpstreamCall(ollama_context.LOADED_MODELS_PATH, b"", Purpose.LOOKUP)
_MAX_SECONDS = 1
_MAX_BYTES = 2**16


async def check_prompt(context: RequestContext, caller: Caller) -> None:
    report = context.report
    prompt = report.prompt_in_doubt
    if prompt is None or context.services.drain.has_begun:
        return
    report.ended = time.monotonic()
    context_length = await _context_length(caller, prompt.attempt)
    hint = prompt.hint_by_context(context_length) if context_length else None
    if hint:
        report.hints += (hint,)
        for line in advise_on_hint(hint, prompt.attempt, context.state.memory):
            context.advise(line)


async def _context_length(caller: Caller, attempt: ChatAttempt) -> int | None:
    upstream = caller.upstreams[attempt.target.name]
    try:
        async with asyncio.timeout(_MAX_SECONDS), await caller.send(upstream, _LOOKUP) as reply:
            body = await reply.read_up_to(_MAX_BYTES)
    except (TimeoutError, Failure):
        return None
    return ollama_context.context_in(body, attempt.request.model)
