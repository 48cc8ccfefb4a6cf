import tracemalloc

import pytest

from proxy.core.clients.responses.conversation import Conversation
from proxy.core.clients.store import Store
from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits

DEFAULT = Limits()
SMALL = Limits(max_stored_bytes=100_000)


def question(number):
    return f"Question {number}" + "?" * 1000


def turn(store, number, /, owner=b"key", limits=DEFAULT, now=0, status="completed", **body):
    """Serves one request as the route does, and returns the conversation up to its answer."""
    conversation = Conversation(store, owner, limits)
    resolved = conversation.resolve({"input": question(number), **body}, now)
    answer = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": "A",
    }
    conversation.keep(resolved, {"id": f"resp_{number}", "status": status, "output": [answer]}, now)
    if store.needs_trim(limits, now):
        store.trim(limits, now)
    return [*resolved["input"], answer]


def is_kept(store, number, owner=b"key", now=0):
    conversation = Conversation(store, owner, DEFAULT)
    try:
        conversation.resolve({"previous_response_id": f"resp_{number}"}, now)
    except Failure:
        return False
    return True


def as_reference(item):
    """Only the items of an answer have an id to refer to."""
    if "id" in item:
        return {"type": "item_reference", "id": item["id"]}
    return item


@pytest.mark.parametrize("way", ["previous_response_id", "in full", "by reference"])
def test_the_store_grows_linearly(way):
    store = Store()
    items = turn(store, 0)
    sizes = [store.size]
    for number in range(1, 40):
        message = {"role": "user", "content": question(number)}
        if way == "previous_response_id":
            items = turn(store, number, previous_response_id=f"resp_{number - 1}")
        elif way == "in full":
            items = turn(store, number, input=[*items, message])
        else:
            items = turn(store, number, input=[*map(as_reference, items), message])
        sizes.append(store.size)
    assert len(items) == 80
    assert sizes[39] < 2.05 * sizes[19]


@pytest.mark.parametrize(
    "reference", [{"previous_response_id": "resp_0"}, {"input": [{"id": "msg_0"}]}]
)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"owner": b"other"}),
        ({"store": False}, {}),
        ({"status": "failed"}, {}),
        ({}, {"now": 86400}),
        ({"limits": Limits(max_stored_bytes=500)}, {}),
    ],
)
def test_a_miss_names_the_cure(reference, first, second):
    store = Store()
    turn(store, 0, **first)
    assert (store.size == 0) is bool(first)
    with pytest.raises(Failure, match=r"ssefix does not have .*; send the"):
        turn(store, 1, **reference, **second)


@pytest.mark.parametrize("kind", ["function_call", "custom_tool_call"])
def test_a_cut_call_is_not_kept_though_cut_text_is(kind):
    question = {"role": "user", "content": "Go"}
    whole_call = {"id": "fc_0", "type": kind, "call_id": "a", "status": "completed"}
    cut_call = {"id": "fc_1", "type": kind, "call_id": "b", "status": "incomplete"}
    cut_text = {"id": "msg_2", "type": "message", "role": "assistant", "status": "incomplete"}
    response = {"id": "resp_0", "status": "incomplete", "output": [whole_call, cut_call, cut_text]}
    conversation = Conversation(Store(), b"key", DEFAULT)
    conversation.keep({"input": [question]}, response, 0)

    resolved = conversation.resolve({"previous_response_id": "resp_0"}, 0)
    assert resolved["input"] == [question, whole_call, cut_text]
    with pytest.raises(Failure, match="ssefix does not have the item 'fc_1'"):
        conversation.resolve({"input": [{"type": "item_reference", "id": "fc_1"}]}, 0)


@pytest.mark.parametrize(("owners", "items", "length"), [(1, 100, 40), (1, 10, 5000), (1000, 1, 1)])
def test_its_real_memory_stays_near_its_cap(owners, items, length):
    store = Store()
    limits = Limits(max_stored_bytes=2**20)
    tracemalloc.start()
    for number in range(max(owners, 60)):
        messages = [
            {"role": "user", "content": f"{number} {each}".ljust(length)} for each in range(items)
        ]
        turn(store, number, b"key %d" % (number % owners), limits, input=messages)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.5 < taken / limits.max_stored_bytes < 1.1


def test_the_key_that_holds_the_most_gives_way_first():
    store = Store()
    turn(store, 0, b"modest", SMALL)
    for number in range(1, 100):
        turn(store, number, b"greedy", SMALL, now=number / 10)
        assert store.size <= SMALL.max_stored_bytes
    assert is_kept(store, 0, b"modest")
    assert [is_kept(store, number, b"greedy") for number in (1, 99)] == [False, True]


def test_a_newcomer_gets_its_share_of_a_full_store():
    store = Store()
    for owner in (b"first", b"second"):
        for number in range(50):
            turn(store, number, owner, SMALL)
    kept_of_first = sum(is_kept(store, number, b"first") for number in range(50))
    kept_of_second = sum(is_kept(store, number, b"second") for number in range(50))
    assert min(kept_of_first, kept_of_second) > 10
    assert abs(kept_of_first - kept_of_second) <= 2


def test_a_conversation_larger_than_the_store_pushes_nothing_out():
    store = Store()
    turn(store, 0, limits=SMALL)
    turn(store, 1, limits=SMALL, input=[{"role": "user", "content": "a"}] * 1000)
    assert [is_kept(store, number) for number in (0, 1)] == [True, False]


def test_use_renews_a_conversation_and_what_has_expired_is_freed():
    store = Store()
    turn(store, 0, b"idle")
    turn(store, 1)
    assert is_kept(store, 1, now=80_000)
    store.trim(DEFAULT, 100_000)
    assert not Conversation(store, b"idle", DEFAULT).owner_has_stored
    assert is_kept(store, 1, now=100_000)
    assert store.needs_trim(DEFAULT, 200_000)
    store.trim(DEFAULT, 200_000)
    assert store.size == 0


@pytest.mark.parametrize(("name", "value"), [("max_request_bytes", 5000), ("max_json_values", 300)])
def test_references_cannot_stand_for_more_than_a_request_may_hold(name, value):
    store = Store()
    turn(store, 0)
    with pytest.raises(Failure, match=f"the stored conversation exceeds ssefix's limits.{name}"):
        turn(store, 1, limits=Limits(**{name: value}), input=[{"id": "msg_0"}] * 100)
