"""Ollama-style payloads as OpenAI chunks."""

from proxy.core.model.stream_state import StreamState
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_COUNTS = ("prompt_eval_count", "eval_count")
_TRANSLATED = frozenset(
    {"model", "created_at", "message", "response", "done", "done_reason", "logprobs", *_COUNTS}
)


def is_ollama_line(value: Json) -> bool:
    return not value.get("choices") and (
        isinstance(value.get("message"), dict) or isinstance(value.get("done"), bool)
    )


class OllamaReply:
    def __init__(self, stream: StreamState) -> None:
        self._stream = stream
        self._opened = False
        self._calls = 0

    def translate(self, line: Json) -> list[Json]:
        envelope = self._stream.envelope()
        envelope["model"] = as_text(line.get("model")) or envelope["model"]
        extras = {
            key: value for key, value in line.items() if key not in _TRANSLATED and key != "choices"
        }
        delta = self._delta(as_object(line.get("message")) or {"content": line.get("response")})
        choice: Json = {"index": 0, "delta": delta, "finish_reason": None}
        if not self._opened:
            self._opened, choice["delta"] = True, {"role": "assistant", **delta}
        if line.get("logprobs"):
            choice["logprobs"] = {"content": line["logprobs"]}
        if line.get("done") is not True:
            return [{**envelope, **extras, "choices": [choice]}]

        reason = as_text(line.get("done_reason")) or "stop"
        reason = "tool_calls" if reason == "stop" and self._calls else reason
        finish = {**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        said = (
            [{**envelope, "choices": [choice]}]
            if any(choice["delta"].values()) or "logprobs" in choice
            else []
        )
        return said + self._stream.closing_bodies(finish, _usage(line) | extras)

    def lift(self, body: Json) -> Json:
        """Move a `message` that stands beside an empty delta into that delta."""
        choice = as_object(body["choices"][0])
        delta = as_object(choice.get("delta")) | self._delta(body["message"])
        rest = {key: value for key, value in body.items() if key != "message"}
        return _usage(body) | rest | {"choices": [choice | {"delta": delta}]}

    def _delta(self, message: Json) -> Json:
        delta = {key: value for key, value in message.items() if value and key != "role"}
        if "thinking" in delta:
            delta["reasoning"] = delta.pop("thinking")  # the key that Ollama's own /v1 uses
        if "tool_calls" in delta:
            delta["tool_calls"] = [
                self._call(as_object(call)) for call in as_list(delta["tool_calls"])
            ]
        return delta or {"content": ""}

    def _call(self, call: Json) -> Json:
        function = {
            key: value for key, value in as_object(call.get("function")).items() if key != "index"
        }
        if not isinstance(function.get("arguments"), str):
            function["arguments"] = jsonio.write_text(function.get("arguments") or {})
        self._calls += 1
        call_id = as_text(call.get("id")) or self._stream.new_call_id()
        return {
            **call,
            "index": self._calls - 1,
            "id": call_id,
            "type": "function",
            "function": function,
        }


def _usage(line: Json) -> Json:
    prompt, completion = (line.get(key, 0) for key in _COUNTS)  # Ollama leaves out a count of zero
    if (
        not any(key in line for key in _COUNTS)
        or not isinstance(prompt, int)
        or not isinstance(completion, int)
    ):
        return {}
    return {
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
    }
