"""Reads what a client of `/v1/responses` was sent back into chunks."""

from proxy.core.clients.bridging import chunk_with, chunk_with_call
from proxy.core.model.chunk import Chunk
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text


def read_back(sent: Json) -> list[Chunk]:
    if sent.get("object") == "response":
        items = enumerate(map(as_object, as_list(sent.get("output"))))
        return [*(_whole_item(index, item) for index, item in items), _status(sent)]

    item = as_object(sent.get("item"))
    index = sent.get("output_index")
    match as_text(sent.get("type")).removeprefix("response."):
        case "output_text.delta":
            return [chunk_with(content=sent["delta"])]
        case "refusal.delta":
            return [chunk_with(refusal=sent["delta"])]
        case "reasoning_summary_text.delta":
            return [chunk_with(reasoning=sent["delta"])]
        case "output_item.added" if "call_id" in item:
            return [chunk_with_call(index, name=_name_of(item))]
        case "function_call_arguments.delta" | "custom_tool_call_input.delta":
            return [chunk_with_call(index, arguments=sent["delta"])]
        case "output_item.done" if item.get("type") == "tool_search_call":
            return [chunk_with_call(index, arguments=_arguments_of(item))]
        case "completed" | "incomplete" | "failed":
            return [_status(sent["response"])]
        case _:
            return []


def _whole_item(index: int, item: Json) -> Chunk:
    if "call_id" in item:
        return chunk_with_call(index, name=_name_of(item), arguments=_arguments_of(item))
    return chunk_with(
        reasoning=_joined(item.get("summary"), "text"),
        content=_joined(item.get("content"), "text") or None,
        refusal=_joined(item.get("content"), "refusal"),
    )


def _joined(parts: object, key: str) -> str:
    return "".join(as_text(as_object(part).get(key)) for part in as_list(parts))


def _name_of(call: Json) -> str:
    name = as_text(call.get("name") or call.get("type"))
    if "namespace" in call:
        return f"{name} (in {call['namespace']})"
    return name


def _arguments_of(call: Json) -> str:
    arguments = call.get("arguments", call.get("input"))
    if isinstance(arguments, str):
        return arguments
    return jsonio.write_text(arguments)


def _status(response: Json) -> Chunk:
    reason = as_object(response.get("incomplete_details")).get("reason")
    if reason:
        return chunk_with(finish=f"{response['status']}: {reason}")
    return chunk_with(finish=response.get("status"))
