"""Shorthand for writing what an upstream sends."""

import json

ENVELOPE = {
    "id": "chatcmpl-1",
    "object": "chat.completion.chunk",
    "created": 1775500000,
    "model": "m",
}
DONE = "data: [DONE]\n\n"
WITH_USAGE = {"stream_options": {"include_usage": True}}


def event(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n"


def chunk(delta, finish=None, index=0, choice=None, **top):
    entry = {"index": index, "delta": delta, "finish_reason": finish, **(choice or {})}
    return event({**ENVELOPE, "choices": [entry], **top})


def text(*pieces, key="content", **top):
    return "".join(chunk({key: piece}, **top) for piece in pieces)


def finish(reason="stop", **top):
    return chunk({}, reason, **top)


def usage(prompt, completion):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def trailer(prompt, completion, **top):
    return event({**ENVELOPE, "choices": [], "usage": usage(prompt, completion), **top})


def call(index=0, id=None, name=None, arguments=None, **more):
    """One tool call delta. None leaves a member out."""
    given = {"name": name, "arguments": arguments}
    function = {key: value for key, value in given.items() if value is not None}
    entry = {
        "index": index,
        "id": id,
        "type": "function" if name else None,
        "function": function,
        **more,
    }
    present = {key: value for key, value in entry.items() if value is not None}
    return chunk({"tool_calls": [present]})


def completion(message, reason="stop", **top):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return json.dumps({**ENVELOPE, "object": "chat.completion", "choices": [choice], **top})


def ollama_line(content="", done=False, message=None, **top):
    said = {"role": "assistant", "content": content, **(message or {})}
    return json.dumps({"model": "m", "message": said, "done": done, **top}) + "\n"


def tool(name, required=(), **types):
    properties = {
        key: kind if isinstance(kind, dict) else {"type": kind} for key, kind in types.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": name, "parameters": schema},
    }


def cut_into(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


ROLE = chunk({"role": "assistant", "content": ""})
END = finish() + DONE
END_CALLS = finish("tool_calls") + DONE
NOON = ROLE + text("No", "on") + END
TOOLS = [tool("tide", ["port"], port="string", days="integer", metric="boolean"), tool("clock")]
