// NOT Forgewisp: our own stand-in for it, written from notes on how version 0.6 behaves. It has the habits
// that matter to a gateway. It doesn't validate arguments or time out.

const RETRIED = [429, 503, 504];

export function createAgent({ llmEndpoint, apiKey, model, streaming, onConfirmRequired }) {
  const functions = new Map();

  /** No header but these two, always the key that it was built with, and up to eight tries. */
  async function post(messages) {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${apiKey}` };
    const tools = [...functions.values()].map(({ name, description, parameters }) => ({
      type: "function",
      function: { name, description, parameters },
    }));
    const fields = { stream: true, stream_options: { include_usage: true }, tools, tool_choice: "auto" };
    const body = JSON.stringify({ model, messages, ...fields });
    for (let tries = 1; ; tries++) {
      const response = await fetch(llmEndpoint, { method: "POST", headers, body }).catch(() => null);
      if (response?.ok) return response;
      if (tries === 8 || (response && !RETRIED.includes(response.status))) {
        throw new Error(`The request failed with ${response?.status}.`);
      }
    }
  }

  /** It ignores finish reasons and error chunks, and joins a call's pieces by index. */
  async function read(response) {
    const calls = [];
    let [content, rest] = ["", ""];
    for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
      const lines = (rest + piece).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data: {"))) {
        const delta = JSON.parse(line.slice(6)).choices?.[0]?.delta ?? {};
        content += delta.content ?? "";
        if (delta.content) streaming.onTextChunk(delta.content);
        for (const { index, id, function: part } of delta.tool_calls ?? []) {
          calls[index] ??= { id, type: "function", function: { name: "", arguments: "" } };
          for (const field of ["name", "arguments"]) calls[index].function[field] += part[field] ?? "";
        }
      }
    }
    return { content, calls };
  }

  async function answer({ id, function: { name, arguments: text } }) {
    const [{ riskTier, handler }, args] = [functions.get(name), JSON.parse(text)];
    const mayRun = riskTier === "read" || (await onConfirmRequired({ functionName: name, riskTier, args }));
    const content = mayRun ? JSON.stringify(await handler(args)) : "The user declined to run this function.";
    return { role: "tool", tool_call_id: id, content };
  }

  return {
    registerFunction(definition) {
      if (definition.parameters.$schema) throw new Error("The validator doesn't know this `$schema`.");
      if (definition.riskTier !== "read" && !onConfirmRequired) throw new Error("There is nobody to ask.");
      functions.set(definition.name, definition);
    },

    async run(text, { history = [] } = {}) {
      const messages = [...history, { role: "user", content: text }];
      try {
        for (;;) {
          const { content, calls } = await read(await post(messages));
          if (!calls.length) return { response: content };
          const results = await Promise.all(calls.map(answer));
          messages.push({ role: "assistant", content, tool_calls: calls }, ...results.reverse());
        }
      } catch (error) {
        return { response: "", failed: true, error: error.message };
      }
    },
  };
}
