// Uses all that the types declare. It is compiled, never run. Each expected error is a misuse that they refuse.
import { createClient, serverTools, WispgateError, type Reply } from "./wispgate.js";

declare const mint: () => Promise<{ token: string; expires_at: string }>;
declare const show: (text: string) => void;
declare const registerFunction: (tool: {
  name: string;
  description: string;
  parameters: { type: "object"; properties: Record<string, { type: string }> };
  riskTier: "read" | "write" | "destructive";
  handler: (args: Record<string, unknown>) => unknown;
}) => void;

for (const stub of await serverTools({ baseUrl: "/gateway", token: "wgt-1" })) registerFunction(stub);

const client = createClient({ token: mint, headers: () => ({ "x-page": "sample" }) });
const chat = client.chat({
  model: "assistant",
  storageKey: "chat",
  tools: [{ name: "copy", riskTier: "write", handler: ({ text }) => navigator.clipboard.writeText(text) }],
  onText: show,
  onReasoning: show,
  onToolCall: (call) => show(`${call.name}: ${call.progress?.message ?? call.status}`),
  onWaiting: (waits) => waits.some((wait) => wait.kind === "approve"),
  onLateReply: (reply) => show(reply.error?.message ?? reply.content),
  onConfirm: async ({ tool }, { signal }) => !signal.aborted && confirm(tool),
  onQuestion: ({ question }) => prompt(question),
  onConnect: ({ name }) => client.connect(name).then(({ scopes }) => scopes.forEach(show)),
});

try {
  const reply: Reply = (await chat.resume()) ?? (await chat.send("Hello.", { fields: { temperature: 0 } }));
  if (reply.status === "waiting") await chat.stop(reply);
  (await client.request<{ data: string[] }>("/v1/models")).data.forEach(show);
} catch (error) {
  if (error instanceof WispgateError) show(`${error.status.toFixed()} ${error.code}`);
}
chat.close();
chat.clear();

// @ts-expect-error
client.chat({});
// @ts-expect-error
client.chat({ model: "chat", onConfirm: () => "yes" });
// @ts-expect-error
client.chat({ model: "chat", tools: [{ name: "wipe", riskTier: "risky", handler() {} }] });
// @ts-expect-error
createClient({ token: () => 1 });
