"""loop.py CLIENT BASE_URL: a tool loop over /v1/responses, streamed and not.

It prints the two final texts.
"""

import asyncio
import json
import os
import sys


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"tide-42 in {city}"


async def openai_sdk(streamed):
    import openai

    responses = openai.OpenAI().responses
    request = {
        "model": "local",
        "tools": [{"type": "function", "name": "get_weather", "parameters": {}}],
    }

    def turn(**members):
        if not streamed:
            return responses.create(**request, **members)
        with responses.stream(**request, **members) as stream:
            return stream.get_final_response()

    first = turn(input="Weather?")
    call = first.output[-1]
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": get_weather(**json.loads(call.arguments)),
    }
    if streamed:
        history = [{"role": "user", "content": "Weather?"}, *first.output, result]
        return turn(input=history).output_text
    return turn(input=[result], previous_response_id=first.id).output_text


async def agents_sdk(streamed):
    from agents import Agent, Runner, function_tool

    weather = function_tool(get_weather)
    agent = Agent(name="a", instructions="Be brief.", model="local", tools=[weather])
    if not streamed:
        return (await Runner.run(agent, "Weather?", max_turns=2)).final_output
    run = Runner.run_streamed(agent, "Weather?", max_turns=2)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def pydantic_ai(streamed):
    from pydantic_ai import Agent

    async def drain(_, events):
        async for _ in events:
            pass

    agent = Agent("openai-responses:local", instructions="Be brief.", tools=[get_weather])
    return (await agent.run("Weather?", event_stream_handler=drain if streamed else None)).output


async def main(client, url):
    os.environ |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "any"}
    for streamed in (True, False):
        print(await globals()[client](streamed))


asyncio.run(main(*sys.argv[1:]))
