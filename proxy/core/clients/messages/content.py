"""Turns the content blocks of a Messages request into chat's content parts."""

from typing import Any

from proxy.core.clients.bridging import quote_type
from proxy.core.clients.history import text_part
from proxy.core.clients.messages.tools import cannot_bridge
from proxy.core.model.failure import bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

_LABELS = ("title", "context", "source")  # of a document or a search result
_SERVER_TOOL_BLOCKS = ("_tool_use", "_tool_result")  # their types end so


def blocks_in(content: Any) -> list[Json]:
    if content is None:
        return []
    if isinstance(content, str):
        return [text_part(content)]
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        return content
    raise bad_request("'content' must be a string or a list of blocks", param="messages")


def chat_parts(blocks: list[Json]) -> list[Json]:
    parts = []
    for block in blocks:
        parts.extend(_parts_of(block))
    return parts


def added_tool(block: Json) -> Json:
    """The definition that a block adds to the request's tools. It is empty for most blocks."""
    if block.get("type") != "tool_addition":
        return {}
    return as_object(as_object(block.get("tool")).get("definition"))


def _parts_of(block: Json) -> list[Json]:
    kind = as_text(block.get("type"))
    match kind:
        case "text":
            return [text_part(_text_in(block))]
        case "image":
            return [{"type": "image_url", "image_url": {"url": _image_url(block)}}]
        case "document":
            return _labels(block) + _document_parts(block)
        case "search_result":
            return _labels(block) + chat_parts(blocks_in(block.get("content")))
        case "tool_reference" | "tool_addition":
            return [text_part(f"The tool {_tool_named_in(block)} is available.")]
        case "tool_removal":
            return [text_part(f"The tool {_tool_named_in(block)} is no longer available.")]
        case _ if kind.endswith(_SERVER_TOOL_BLOCKS):
            return [text_part(jsonio.write_text(_readable(block)))]
        case _:
            raise cannot_bridge("messages", f"a block of type {quote_type(kind)}")


def _text_in(block: Json) -> str:
    if not isinstance(block.get("text"), str):
        raise bad_request("a block of type 'text' needs a string as its 'text'", param="messages")
    return as_text(block["text"])


def _image_url(block: Json) -> str:
    source = as_object(block.get("source"))
    match source.get("type"):
        case "base64":
            return _data_url(source)
        case "url":
            return as_text(source.get("url"))
        case kind:
            raise cannot_bridge("messages", f"an image from a source of type {_source_name(kind)}")


def _document_parts(block: Json) -> list[Json]:
    source = as_object(block.get("source"))
    match source.get("type"):
        case "text":
            return [text_part(as_text(source.get("data")))]
        case "content":
            return chat_parts(blocks_in(source.get("content")))
        case "base64":
            file = {"filename": "document.pdf", "file_data": _data_url(source)}
            return [{"type": "file", "file": file}]
        case kind:
            what = f"a document from a source of type {_source_name(kind)}"
            raise cannot_bridge("messages", what)


def _source_name(kind: object) -> str:
    if kind == "file":
        return "'file', by its 'file_id'"
    return quote_type(kind)


def _data_url(source: Json) -> str:
    return f"data:{as_text(source.get('media_type'))};base64,{as_text(source.get('data'))}"


def _labels(block: Json) -> list[Json]:
    lines = [f"{key.capitalize()}: {block[key]}" for key in _LABELS if as_text(block.get(key))]
    if not lines:
        return []
    return [text_part("\n".join(lines))]


def _tool_named_in(block: Json) -> str:
    tool = added_tool(block) or as_object(block.get("tool"))
    name = block.get("tool_name") or tool.get("name") or tool.get("server_name")
    return as_text(name)


def _readable(value: Any) -> Any:
    """Without what only Anthropic can read, and without the marks that move from turn to turn."""
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, member in value.items():
        if not key.startswith("encrypted_") and key != "cache_control":
            kept[key] = _readable(member)
    return kept
