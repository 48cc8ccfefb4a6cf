// node read.js BASE_URL REQUEST_JSON: prints what each client makes of the stream, and fails if either does.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { jsonSchema, streamText } from "ai";
import OpenAI from "openai";

const [baseURL, request] = [process.argv[2], JSON.parse(process.argv[3])];

async function withOpenAI() {
  const stream = new OpenAI({ baseURL, apiKey: "any", maxRetries: 0 }).chat.completions.stream(
    request,
  );
  const { message } = (await stream.finalChatCompletion()).choices[0];
  const calls = (message.tool_calls ?? []).map((call) => [
    call.function.name,
    JSON.parse(call.function.arguments),
  ]);
  return { text: message.content ?? "", calls };
}

async function withAI() {
  const tools = (request.tools ?? []).map(({ function: f }) => [
    f.name,
    { inputSchema: jsonSchema(f.parameters) },
  ]);
  const result = streamText({
    model: createOpenAICompatible({ name: "ssefix", baseURL, includeUsage: true })(request.model),
    messages: request.messages,
    temperature: request.temperature,
    tools: Object.fromEntries(tools),
    maxRetries: 0,
  });
  for await (const part of result.fullStream) {
    if (part.type === "error" || part.type === "tool-error") {
      throw part.error;
    }
  }
  return {
    text: await result.text,
    calls: (await result.toolCalls).map((call) => [call.toolName, call.input]),
  };
}

console.log(JSON.stringify({ openai: await withOpenAI(), ai: await withAI() }));
