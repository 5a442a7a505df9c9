// Server tools for the `openai` SDK.

import OpenAI from "openai";
import { serverTools } from "http://127.0.0.1:4000/wispgate.js";
import { confirmCall } from "./confirm.js";
import { mint } from "./token.js";

const openai = new OpenAI({
  baseURL: "http://127.0.0.1:4000/v1",
  apiKey: async () => (await mint()).token, // Called before each request.
  dangerouslyAllowBrowser: true, // The page holds a user's token, and no key.
});

// The gateway runs the tools. It calls one of these only to have the user confirm it.
const tools = (await serverTools({ token: mint })).map(({ name, description, parameters }) => ({
  type: "function",
  function: { name, description, parameters, function: async (args) => ({ approved: await confirmCall(name, args) }) },
}));

const history = [];

export async function ask(text, onTextChunk) {
  const messages = [...history, { role: "user", content: text }];
  const runner = openai.chat.completions.runTools({ model: "demo", messages, tools, stream: true });
  const response = await runner.on("content", (chunk) => onTextChunk(chunk)).finalContent();
  history.push({ role: "user", content: text }, { role: "assistant", content: response });
  return response;
}
