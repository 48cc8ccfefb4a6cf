"""messages_loop.py CLIENT BASE_URL: a tool loop over /v1/messages, streamed and not.

It prints the two final texts.
"""

import asyncio
import os
import sys


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"tide-42 in {city}"


async def anthropic_sdk(streamed):
    import anthropic

    messages = anthropic.Anthropic().messages
    history = [{"role": "user", "content": "Weather?"}]
    tools = [{"name": "get_weather", "input_schema": {"type": "object"}}]

    def turn():
        request = {"model": "local", "max_tokens": 99, "tools": tools, "messages": history}
        if not streamed:
            return messages.create(**request)
        with messages.stream(**request) as stream:
            return stream.get_final_message()

    first = turn()
    call = first.content[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)}
    history.append({"role": "assistant", "content": first.content})
    history.append({"role": "user", "content": [result]})
    return turn().content[-1].text


async def pydantic_ai(streamed):
    from pydantic_ai import Agent

    async def drain(_, events):
        async for _ in events:
            pass

    agent = Agent("anthropic:local", instructions="Be brief.", tools=[get_weather])
    return (await agent.run("Weather?", event_stream_handler=drain if streamed else None)).output


async def langchain(streamed):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import tool

    weather = tool(get_weather)
    model = ChatAnthropic(model="local", streaming=streamed).bind_tools([weather])
    history = [("user", "Weather?")]
    first = model.invoke(history)
    (call,) = first.tool_calls
    return model.invoke([*history, first, weather.invoke(call)]).text


async def main(client, url):
    os.environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "any"}
    for streamed in (True, False):
        print(await globals()[client](streamed))


asyncio.run(main(*sys.argv[1:]))
