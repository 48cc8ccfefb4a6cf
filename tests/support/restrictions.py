"""What servers refuse. Each takes a request's body, and says whether it has that shape."""

import itertools
import json
import re


def _roles(body):
    return [message["role"] for message in body["messages"]]


def _calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls") or ()]


def _functions(body):
    return [tool["function"] for tool in body.get("tools", ())]


def _neighbours(body):
    return list(itertools.pairwise(_roles(body)))


def _any_message(test):
    return lambda body: any(map(test, body["messages"]))


def _is_unpaired(body):
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return True
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return True
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return bool(waiting)


def _is_text_list(message):
    content = message.get("content")
    return isinstance(content, list) and all(part["type"] == "text" for part in content)


def _is_empty_answer(message):
    return message["role"] == "assistant" and not any(list(message.values())[1:])


def _has_bad_arguments(body):
    try:
        return not all(json.loads(call["function"]["arguments"]).keys() for call in _calls(body))
    except ValueError:
        return True


def _has_odd_name(body):
    functions = _functions(body) + [call["function"] for call in _calls(body)]
    return not all(re.fullmatch(r"[\w-]{1,64}", function["name"]) for function in functions)


def _first_speaker(body):
    return next((role for role in _roles(body) if role not in ("system", "developer")), None)


RESTRICTIONS = {
    "developer": lambda body: "developer" in _roles(body),
    "late system": lambda body: "system" in _roles(body)[1:],
    "any system": lambda body: "system" in _roles(body),
    "two in a row": lambda body: any(a == b != "tool" for a, b in _neighbours(body)),
    "user after result": lambda body: ("tool", "user") in _neighbours(body),
    "user not first": lambda body: _first_speaker(body) != "user",
    "unpaired": _is_unpaired,
    "tool role": lambda body: "tool" in _roles(body),
    "two calls": _any_message(lambda message: len(message.get("tool_calls") or ()) > 1),
    "image in result": _any_message(lambda m: m["role"] == "tool" and "image_url" in str(m)),
    "null content": _any_message(lambda message: message.get("content") is None),
    "text parts": _any_message(_is_text_list),
    "empty turn": _any_message(_is_empty_answer),
    "empty calls": _any_message(lambda message: message.get("tool_calls") == []),
    "reasoning_content": _any_message(lambda message: "reasoning_content" in message),
    "reasoning": _any_message(lambda message: "reasoning" in message),
    "long ids": lambda body: any(not re.fullmatch(r"\w{9}", call["id"]) for call in _calls(body)),
    "bad arguments": _has_bad_arguments,
    "odd names": _has_odd_name,
    "no description": lambda body: any("description" not in each for each in _functions(body)),
    "pattern": lambda body: '"pattern"' in json.dumps(body.get("tools")),
    "bounds": lambda body: '"maxLength"' in json.dumps(body.get("tools")),
    "stream_options": lambda body: "stream_options" in body,
}
