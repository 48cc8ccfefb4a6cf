"""Reads what a client of `/v1/messages` was sent back into chunks."""

from proxy.core.clients.bridging import chunk_with, chunk_with_call
from proxy.core.model.chunk import Chunk
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object


def read_back(sent: Json) -> list[Chunk]:
    match sent:
        case {"type": "content_block_start", "content_block": {"name": name}}:
            return [chunk_with_call(sent["index"], name=name)]
        case {"delta": {"partial_json": arguments}}:
            return [chunk_with_call(sent["index"], arguments=arguments)]
        case {"delta": {"text": text}}:
            return [chunk_with(content=text)]
        case {"delta": {"thinking": text}}:
            return [chunk_with(reasoning=text)]
        case {"delta": {"stop_reason": reason}}:
            return [chunk_with(finish=reason)]
        case {"type": "message"}:
            blocks = enumerate(map(as_object, as_list(sent.get("content"))))
            chunks = [_whole_block(index, block) for index, block in blocks]
            return [*chunks, chunk_with(finish=sent.get("stop_reason"))]
        case _:
            return []


def _whole_block(index: int, block: Json) -> Chunk:
    if block.get("type") == "tool_use":
        arguments = jsonio.write_text(block.get("input"))
        return chunk_with_call(index, name=block.get("name"), arguments=arguments)
    return chunk_with(content=block.get("text"), reasoning=block.get("thinking"))
