"""`ssefix demo`: the real proxy, with no settings but its routes, in front of stand-ins on loopback."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from rich.console import Console
from rich.rule import Rule
from rich.text import Text
from starlette.applications import Starlette

from proxy.commands import display, stand_ins
from proxy.commands.asking import ask, upstream_at
from proxy.config.loading import build
from proxy.core.model.request import ChatRequest
from proxy.recording.transcript import Transcript
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.inspector.routes import page_address
from proxy.serving.server import listening, running_proxy, stop_on_signals
from proxy.serving.telemetry import log as logs

_TIMEOUT_SECONDS = 20


class Scene(NamedTuple):
    model: str
    stand_in: Callable[[], Starlette]
    title: str
    cure: str
    has_tools: bool = False


SCENES = [
    Scene(
        "localai",
        stand_ins.localai,
        "LocalAI sends the first token twice",
        "first_token_echo dropped the copy.",
    ),
    Scene(
        "granite",
        stand_ins.llamacpp,
        "llama.cpp's Granite parser leaks <think, then sends one lump",
        "tag_fragment dropped the scrap, and split_content cut the lump into the model's own tokens.",
    ),
    Scene(
        "gemini",
        stand_ins.ovai,
        "OVAI streams only empty deltas",
        "The proxy asked again, through /api/chat.",
    ),
    Scene(
        "glm",
        stand_ins.without_parser,
        "A server prints a tool call as text, and the agent stops",
        "text_tool_calls made it a call.",
        has_tools=True,
    ),
]


async def run_demo(stay: bool, port: int) -> int:
    console, client = display.console(), UpstreamClient()
    logs.silence()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(client.close)
        urls = {
            scene.model: await stack.enter_async_context(listening(scene.stand_in()))
            for scene in SCENES
        }
        upstreams = {model: {"url": url, "models": [model]} for model, url in urls.items()}
        config = build(
            {"server": {"port": port, "drain_seconds": 1, "inspect": stay}, "upstreams": upstreams}
        )
        app, proxy_url = await stack.enter_async_context(running_proxy(config))

        console.print("The real proxy, in front of stand-ins for four faulty servers.")
        console.print(display.LEGEND, style="dim")
        repaired = True
        for scene in SCENES:
            before, after = await asyncio.gather(
                *(_hear(client, url, scene) for url in (urls[scene.model], proxy_url))
            )
            is_right = (
                bool(after.calls) if scene.has_tools else after.content == "".join(stand_ins.ANSWER)
            )
            repaired &= is_right and not after.failure
            _show(console, scene, before, after)
        if stay:
            stop = stop_on_signals()
            logs.configure("text")
            _invite(console, proxy_url, urls)
            address = page_address(proxy_url, app.services.history)
            console.print(
                f"See these requests, and yours, in the inspector:\n{address}\n", soft_wrap=True
            )
            await stop.wait()
        else:
            console.print(
                "\nNext, with your own server:  ssefix serve --upstream http://localhost:8080"
            )
    return 0 if repaired else 1


async def _hear(client: UpstreamClient, url: str, scene: Scene) -> Transcript:
    body = {
        "model": scene.model,
        "stream": True,
        "messages": [{"role": "user", "content": "When is high tide?"}],
    }
    body |= (
        {"tools": [{"type": "function", "function": {"name": "tide"}}]} if scene.has_tools else {}
    )
    capture = await ask(client, upstream_at(url), "/v1/chat/completions", body, _TIMEOUT_SECONDS)
    return Transcript.of(capture.reads, ChatRequest(body), capture.failure)


def _show(console: Console, scene: Scene, before: Transcript, after: Transcript) -> None:
    console.print("", Rule(Text(scene.title, "bold"), align="left"))
    console.print(display.side_by_side(before, after, ("Asked directly", "Through ssefix")))
    console.print("", display.timeline([("directly", before), ("ssefix", after)]))
    if not after.failure:
        console.print(scene.cure, style="green")


def _invite(console: Console, proxy_url: str, urls: dict[str, str]) -> None:
    console.print(f"\nPoint your client at {proxy_url}/v1, with any key. Ctrl-C ends the demo.")
    for model, url in urls.items():
        console.print(f"  model {model:<8} unrepaired at {url}/v1")
    body = '{"model": "localai", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
    console.print(f"\ncurl -N {proxy_url}/v1/chat/completions -d '{body}'\n", soft_wrap=True)
