// node loop.js CLIENT BASE_URL: a tool loop over /v1/responses, streamed and not. It prints the two final texts.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const [client, baseURL] = process.argv.slice(2);
const getWeather = ({ city }) => `tide-42 in ${city}`;

const clients = {
  async openai_node(streamed) {
    const { responses } = new OpenAI({ baseURL, apiKey: "any" });
    const request = {
      model: "local",
      tools: [{ type: "function", name: "get_weather", parameters: {} }],
    };
    const turn = (input) =>
      streamed
        ? responses.stream({ ...request, input }).finalResponse()
        : responses.create({ ...request, input });
    const input = [{ role: "user", content: "Weather?" }];
    const { output } = await turn(input);
    const { call_id, arguments: given } = output.at(-1);
    const result = { type: "function_call_output", call_id, output: getWeather(JSON.parse(given)) };
    return (await turn([...input, ...output, result])).output_text;
  },

  async ai_sdk(streamed) {
    const result = await (streamed ? streamText : generateText)({
      model: createOpenAI({ baseURL, apiKey: "any" })("local"),
      prompt: "Weather?",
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
