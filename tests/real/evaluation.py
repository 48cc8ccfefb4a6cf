"""`make eval`: a real model does tool tasks on an Ollama that refuses tools for it."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import openai

from tests.real import sdk, servers
from tests.real.tasks import HELD_OUT, TUNING
from tests.support.sockets import proxy_process

MODEL = "smollm2"
TASK_SETS = {"held-out": HELD_OUT, "tuning": TUNING}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--tasks", choices=TASK_SETS, default="held-out")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, servers.empty_ollama(Path(name)) as ollama:
        weights = options.weights.resolve()
        ollama.create(MODEL, weights, "chatml.tmpl", "-q", "q8_0", threads=os.cpu_count())
        with proxy_process(Path(name) / "ssefix.log", "--upstream", ollama.url) as proxy:
            report("directly", ollama, TASK_SETS[options.tasks])
            report("through ssefix", proxy, TASK_SETS[options.tasks])


def report(way, target, task_set):
    solved = 0
    for task in task_set.tasks:
        fault = fault_in(task, task_set.tools, target)
        if fault:
            print(f"  {task.question} {fault}", flush=True)
        else:
            solved += 1
    print(f"{way}: {solved} of {len(task_set.tasks)} solved", flush=True)


def fault_in(task, tools, target):
    """None if the task is solved."""
    messages = [{"role": "user", "content": task.question}]
    request = {"model": MODEL, "messages": messages, "tools": tools, "max_tokens": 100, "seed": 1}
    try:
        first = sdk.final(target, **request).message
    except openai.APIStatusError as error:
        return f"Refused: {error.message}"
    if not first.tool_calls:
        return f"No call: {first.content!r}"
    call, *others = first.tool_calls
    if others or not is_right(call.function, task):
        return f"Wrong call: {[each.function.to_dict() for each in first.tool_calls]}"

    messages.append(first.to_dict())
    messages.append({"role": "tool", "tool_call_id": call.id, "content": task.result})
    second = sdk.final(target, **request).message
    if second.tool_calls:
        return "Called again"
    answer = second.content or ""
    if task.fact.lower() not in answer.lower() or "<tool_" in answer:
        return f"Wrong answer: {answer!r}"
    return None


def is_right(function, task):
    arguments = json.loads(function.arguments)
    if function.name != task.tool or arguments.keys() != task.arguments.keys():
        return False
    return all(matches(arguments[key], value) for key, value in task.arguments.items())


def matches(given, expected):
    if isinstance(given, str) and isinstance(expected, str):
        return expected.lower() in given.lower()
    return given == expected


if __name__ == "__main__":
    main()
