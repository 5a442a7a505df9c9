// Server tools for a Forgewisp agent. It is tested against a stand-in for Forgewisp, not the library itself.

import { createAgent } from "@forgewisp/core";
import { serverTools } from "http://127.0.0.1:4000/wispgate.js";
import { confirmCall } from "./confirm.js";
import { mint } from "./token.js";

const history = [];

export async function ask(text, onTextChunk) {
  // An agent keeps the key that it was built with, so each run gets a new token and a new agent.
  const { token } = await mint();
  const agent = createAgent({
    llmEndpoint: "http://127.0.0.1:4000/v1/chat/completions",
    apiKey: token,
    model: "demo",
    streaming: { onTextChunk },
    onConfirmRequired: (call) => confirmCall(call.functionName, JSON.stringify(call.args)),
  });
  for (const stub of await serverTools({ token })) agent.registerFunction(stub);

  const { response, failed, error } = await agent.run(text, { history });
  if (failed) throw new Error(error);
  history.push({ role: "user", content: text }, { role: "assistant", content: response });
  return response;
}
