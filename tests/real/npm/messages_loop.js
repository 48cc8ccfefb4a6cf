// node messages_loop.js CLIENT BASE_URL: a tool loop over /v1/messages, streamed and not.
// It prints the two final texts.
import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [client, baseURL] = process.argv.slice(2);
const getWeather = ({ city }) => `tide-42 in ${city}`;

const clients = {
  async anthropic_node(streamed) {
    const { messages } = new Anthropic({ baseURL, apiKey: "any" });
    const history = [{ role: "user", content: "Weather?" }];
    const tools = [{ name: "get_weather", input_schema: { type: "object" } }];
    const request = { model: "local", max_tokens: 99, tools, messages: history };
    const turn = () =>
      streamed ? messages.stream(request).finalMessage() : messages.create(request);

    const { content } = await turn();
    const call = content.at(-1);
    const result = { type: "tool_result", tool_use_id: call.id, content: getWeather(call.input) };
    history.push({ role: "assistant", content }, { role: "user", content: [result] });
    const last = await turn();
    return last.content.at(-1).text;
  },

  async ai_sdk(streamed) {
    const result = await (streamed ? streamText : generateText)({
      model: createAnthropic({ baseURL: `${baseURL}/v1`, apiKey: "any" })("local"),
      prompt: "Weather?",
      maxOutputTokens: 99,
      tools: {
        get_weather: tool({ inputSchema: z.object({ city: z.string() }), execute: getWeather }),
      },
      stopWhen: stepCountIs(2),
    });
    return result.text;
  },
};

for (const streamed of [true, false]) {
  console.log(await clients[client](streamed));
}
