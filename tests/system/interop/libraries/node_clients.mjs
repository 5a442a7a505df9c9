// node node_clients.mjs CLIENT BASE_URL MODEL, with the key in KEY: streams one run, and prints what it got.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const [client, baseURL, model] = process.argv.slice(2);
const options = { baseURL, apiKey: process.env.KEY };
const openai = new OpenAI({ ...options, maxRetries: 0 });
const prompt = "How many?";

async function viaAi(languageModel) {
  const beeps = [];
  const beep = tool({
    description: "Beeps.",
    inputSchema: z.object({ times: z.number() }),
    execute: async ({ times }) => (beeps.push(times), "beeped"),
  });
  const result = streamText({ model: languageModel, prompt, tools: { beep }, stopWhen: stepCountIs(4), maxRetries: 0 });
  let streamed = "";
  for await (const part of result.fullStream) {
    if (part.type === "error" || part.type === "tool-error") throw part.error;
    if (part.type === "text-delta") streamed += part.text;
  }
  const steps = await result.steps;
  const tokens = steps.reduce((sum, step) => sum + step.usage.totalTokens, 0);
  return { streamed, beeps, tokens, finishes: steps.map((step) => step.finishReason) };
}

const clients = {
  async "openai-chat"() {
    let streamed = "";
    const messages = [{ role: "user", content: prompt }];
    const stream = openai.chat.completions.stream({ model, messages, stream_options: { include_usage: true } });
    const { choices, usage } = await stream.on("content", (delta) => (streamed += delta)).finalChatCompletion();
    return { streamed, text: choices[0].message.content, tokens: usage.total_tokens };
  },
  async "openai-responses"() {
    let streamed = "";
    const stream = openai.responses.stream({ model, input: prompt });
    const response = await stream.on("response.output_text.delta", ({ delta }) => (streamed += delta)).finalResponse();
    return { streamed, text: response.output_text, tokens: response.usage.total_tokens };
  },
  "ai-responses": () => viaAi(createOpenAI(options)(model)),
  "ai-chat": () => viaAi(createOpenAI(options).chat(model)),
};

console.log(JSON.stringify(await clients[client]()));
