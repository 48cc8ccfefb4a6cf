"""An upstream's settings, on the way to its own /v1/responses and back."""

import pytest

from tests.serving.test_responses import ASK, PATH, missing, posts, server_with
from tests.support.sockets import CHAT

pytestmark = pytest.mark.relay


def test_a_refusal_that_stands_does_not_show_the_upstreams_key(upstream, proxy):
    def refuses(asked):
        asked.answer({"error": {"message": f"Bad field for {asked.headers['authorization']}"}}, 400)

    server = upstream(refuses)
    response = proxy(server, 'api_key = "sk-of-the-upstream"').request("POST", PATH, ASK)
    assert posts(server)[:2] == [PATH, CHAT]
    assert response.message.startswith("Bad field for Bearer ***")


def test_an_alias_is_renamed_on_both_routes_and_shares_what_is_known(upstream, proxy):
    server = upstream(server_with(missing))
    client = proxy(server, 'aliases = { short = "m" }')
    for model in ("short", "short", "m"):
        assert client.request("POST", PATH, ASK | {"model": model}).status == 200
    assert posts(server) == [PATH, CHAT, CHAT, CHAT]
    assert {seen.json["model"] for seen in server.requests if seen.method == "POST"} == {"m"}
