"""`ssefix demo`: the real proxy, with no settings but its routes, in front of local stand-ins."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from rich.console import Console
from starlette.applications import Starlette

from proxy.commands import display, stand_ins
from proxy.commands.asking import ask, upstream_at
from proxy.config.loading import build
from proxy.config.schema import Config
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.text.jsonio import Json
from proxy.recording.transcript import Transcript
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.inspector.routes import page_address
from proxy.serving.server import listening, running_proxy, stop_on_signals
from proxy.serving.telemetry import log as logs

_TIMEOUT_SECONDS = 20
_NEXT_STEP = "\nNext, with your own server:  ssefix serve --upstream http://localhost:8080"


class Scene(NamedTuple):
    """One fault, and the stand-in that has it."""

    model: str
    stand_in: Callable[[], Starlette]
    title: str
    cure: str
    has_tools: bool = False


SCENES = [
    Scene(
        model="localai",
        stand_in=stand_ins.localai,
        title="LocalAI sends the first token twice",
        cure="first_token_echo dropped the copy.",
    ),
    Scene(
        model="granite",
        stand_in=stand_ins.llamacpp,
        title="llama.cpp's Granite parser leaks <think, then sends one large delta",
        cure="tag_fragment dropped the broken tag,"
        " and split_content cut the large delta into the model's own tokens.",
    ),
    Scene(
        model="gemini",
        stand_in=stand_ins.ovai,
        title="OVAI streams only empty deltas",
        cure="The proxy asked again, through /api/chat.",
    ),
    Scene(
        model="glm",
        stand_in=stand_ins.without_parser,
        title="A server prints a tool call as text, and the agent stops",
        cure="text_tool_calls made it a call.",
        has_tools=True,
    ),
]


async def run_demo(stay: bool, port: int) -> int:
    """Returns the exit status, which is 1 if a fault was not repaired."""
    console = display.console()
    client = UpstreamClient()
    logs.silence()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(client.close)
        urls = {}
        for scene in SCENES:
            urls[scene.model] = await stack.enter_async_context(listening(scene.stand_in()))
        config = _proxy_config(urls, port, inspect=stay)
        app, proxy_url = await stack.enter_async_context(running_proxy(config))

        all_repaired = await _play_scenes(console, client, urls, proxy_url)
        if stay:
            stop = stop_on_signals()
            logs.configure("text")
            _invite(console, urls, proxy_url, page_address(proxy_url, app.services.history))
            await stop.wait()
        else:
            console.print(_NEXT_STEP)
    return 0 if all_repaired else 1


def _proxy_config(urls: dict[str, str], port: int, inspect: bool) -> Config:
    server = {"port": port, "drain_seconds": 1, "inspect": inspect}
    upstreams = {model: {"url": url, "models": [model]} for model, url in urls.items()}
    return build({"server": server, "upstreams": upstreams})


async def _play_scenes(
    console: Console, client: UpstreamClient, urls: dict[str, str], proxy_url: str
) -> bool:
    """Returns whether every fault was repaired."""
    console.print("The real proxy, in front of stand-ins for four faulty servers.")
    console.print(display.LEGEND, style="dim")
    all_repaired = True
    for scene in SCENES:
        directly = _chat(client, urls[scene.model], scene)
        through_proxy = _chat(client, proxy_url, scene)
        before, after = await asyncio.gather(directly, through_proxy)
        if not _is_repaired(scene, after):
            all_repaired = False
        _show(console, scene, before, after)
    return all_repaired


async def _chat(client: UpstreamClient, url: str, scene: Scene) -> Transcript:
    body: Json = {
        "model": scene.model,
        "stream": True,
        "messages": [{"role": "user", "content": "When is high tide?"}],
    }
    if scene.has_tools:
        body["tools"] = [{"type": "function", "function": {"name": "tide"}}]
    capture = await ask(client, upstream_at(url), CHAT_PATH, body, _TIMEOUT_SECONDS)
    return Transcript.of(capture.reads, ChatRequest(body), capture.failure)


def _is_repaired(scene: Scene, after: Transcript) -> bool:
    if after.failure:
        return False
    if scene.has_tools:
        return bool(after.calls)
    return after.content == "".join(stand_ins.ANSWER)


def _show(console: Console, scene: Scene, before: Transcript, after: Transcript) -> None:
    display.print_heading(console, scene.title)
    console.print(display.side_by_side(before, after, ("Asked directly", "Through ssefix")))
    console.print("", display.timeline({"directly": before, "ssefix": after}))
    if not after.failure:
        console.print(scene.cure, style="green")


def _invite(console: Console, urls: dict[str, str], proxy_url: str, inspector_url: str) -> None:
    console.print(f"\nPoint your client at {proxy_url}/v1, with any key. Ctrl-C ends the demo.")
    for model, url in urls.items():
        console.print(f"  model {model:<8} unrepaired at {url}/v1")
    body = '{"model": "localai", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
    console.print(f"\ncurl -N {proxy_url}{CHAT_PATH} -d '{body}'\n", soft_wrap=True)
    console.print("See these requests, and yours, in the inspector:", soft_wrap=True)
    console.print(f"{inspector_url}\n", soft_wrap=True)
