"""The examples of docs/python.md, and a server for them that has a fault and no /v1/responses."""

import re

from tests.support.events import END, completion, text
from tests.support.sockets import CHAT, ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
CLIENT_EXAMPLES = [example for example in EXAMPLES if "Transport" in example]
APP_EXAMPLES = [example for example in EXAMPLES if "create_app" in example]


def faulty_server(asked):
    if asked.path != CHAT:
        asked.answer({"detail": "Not Found"}, 404)
    elif asked.json["stream"]:
        asked.write(text([{"type": "text", "text": "Noon\n"}]) + END)
    else:
        asked.answer(completion({"content": "<think>Hm</think>Noon"}))


def aimed_at(example, server):
    assert "http://localhost:8080" in example
    return example.replace("http://localhost:8080", server.url)
