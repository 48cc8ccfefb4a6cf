import pytest
from starlette.testclient import TestClient

from tests.support.python_page import (
    APP_EXAMPLES,
    CLIENT_EXAMPLES,
    EXAMPLES,
    aimed_at,
    faulty_server,
)
from tests.support.sockets import CHAT, chat_body
from tests.support.strict_client import Heard


def test_every_example_is_run():
    assert CLIENT_EXAMPLES and APP_EXAMPLES
    assert CLIENT_EXAMPLES + APP_EXAMPLES == EXAMPLES


@pytest.mark.parametrize("example", CLIENT_EXAMPLES, ids=["Transport", "AsyncTransport"])
def test_a_client_prints_the_repaired_answer(example, upstream, capsys):
    exec(aimed_at(example, upstream(faulty_server)), {})
    assert capsys.readouterr().out == "Noon\n"


@pytest.mark.parametrize(
    ("example", "prefix"),
    list(zip(APP_EXAMPLES, ["", "/llm"], strict=True)),
    ids=["alone", "mounted"],
)
def test_an_app_serves_the_repaired_answer(example, prefix, upstream):
    names = {}
    exec(aimed_at(example, upstream(faulty_server)), names)
    response = TestClient(names["app"]).post(prefix + CHAT, json=chat_body())
    assert Heard(response.content).content == "Noon\n"
