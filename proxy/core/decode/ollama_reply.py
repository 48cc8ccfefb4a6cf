"""Ollama-style payloads as OpenAI chunks."""

from proxy.core.model.stream_state import StreamState
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# A line's other members are passed on as they are.
_TRANSLATED_KEYS = frozenset(
    {
        "model",
        "created_at",
        "message",
        "response",
        "choices",
        "done",
        "done_reason",
        "logprobs",
        "prompt_eval_count",
        "eval_count",
    }
)


def is_ollama_line(value: Json) -> bool:
    if value.get("choices"):
        return False
    return isinstance(value.get("message"), dict) or isinstance(value.get("done"), bool)


class OllamaReply:
    """Translates the lines of one reply, in their order."""

    def __init__(self, stream: StreamState) -> None:
        self._stream = stream
        self._has_sent_role = False
        self._call_count = 0

    def translate(self, line: Json) -> list[Json]:
        envelope = self._stream.envelope()
        model = as_text(line.get("model"))
        if model:
            envelope["model"] = model
        extras = {key: value for key, value in line.items() if key not in _TRANSLATED_KEYS}

        message = as_object(line.get("message"))
        if not message:
            message = {"content": line.get("response")}  # as `/api/generate` has it
        delta = self._delta(message)
        if not self._has_sent_role:
            self._has_sent_role = True
            delta = {"role": "assistant", **delta}
        choice: Json = {"index": 0, "delta": delta, "finish_reason": None}
        if line.get("logprobs"):
            choice["logprobs"] = {"content": line["logprobs"]}
        if line.get("done") is not True:
            return [{**envelope, **extras, "choices": [choice]}]

        bodies = []
        if any(delta.values()) or "logprobs" in choice:
            bodies.append({**envelope, "choices": [choice]})
        last_choice = {"index": 0, "delta": {}, "finish_reason": self._finish_reason(line)}
        finish = {**envelope, "choices": [last_choice]}
        return bodies + self._stream.closing_bodies(finish, _usage(line) | extras)

    def move_message_to_delta(self, body: Json) -> Json:
        """For an OpenAI chunk whose delta is empty, and which has Ollama's `message` beside it."""
        choice = as_object(body["choices"][0])
        delta = as_object(choice.get("delta")) | self._delta(body["message"])
        rest = {key: value for key, value in body.items() if key != "message"}
        return {**_usage(body), **rest, "choices": [{**choice, "delta": delta}]}

    def _finish_reason(self, line: Json) -> str:
        reason = as_text(line.get("done_reason")) or "stop"
        if reason == "stop" and self._call_count:
            return "tool_calls"
        return reason

    def _delta(self, message: Json) -> Json:
        delta = {key: value for key, value in message.items() if value and key != "role"}
        if not delta:
            return {"content": ""}
        if "thinking" in delta:
            delta["reasoning"] = delta.pop("thinking")  # the key that Ollama's own /v1 uses
        if "tool_calls" in delta:
            calls = as_list(delta["tool_calls"])
            delta["tool_calls"] = [self._tool_call(as_object(call)) for call in calls]
        return delta

    def _tool_call(self, call: Json) -> Json:
        function = dict(as_object(call.get("function")))
        function.pop("index", None)
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            function["arguments"] = jsonio.write_text(arguments or {})
        call_id = as_text(call.get("id"))
        if not call_id:
            call_id = self._stream.new_call_id()
        index = self._call_count
        self._call_count += 1
        return {**call, "index": index, "id": call_id, "type": "function", "function": function}


def _usage(line: Json) -> Json:
    """A chunk's `usage` member, or nothing if the line has no counts."""
    if "prompt_eval_count" not in line and "eval_count" not in line:
        return {}
    # Ollama leaves out a count of zero.
    prompt = line.get("prompt_eval_count", 0)
    completion = line.get("eval_count", 0)
    if not isinstance(prompt, int) or not isinstance(completion, int):
        return {}
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    return {"usage": usage}
