// A chat through the gateway's own browser client. It outlives the page, so its calls can be approved in the inbox.

import { get, root, session } from "../api.js";
import { add, fill, h } from "../dom.js";
import { action, alertLine, button, empty, field, heading, loaded, prose, select } from "../parts.js";
import { createClient } from "../wispgate.js";
import { namesIn } from "./key-form.js";
import { playgroundKey, playgroundUser } from "./playground-key.js";
import { replyView } from "./playground-reply.js";

let kept = null;

session.addEventListener("change", () => {
  kept?.close();
  kept = null;
});

export default function playgroundPage() {
  return [
    heading("Playground", "Talk to a model or an agent as a client would. Its tools really run, and its calls are paid for."),
    loaded(async () => {
      if (kept) return kept.element;
      const [models, { policies }] = await Promise.all([get("v1/models"), get("admin/names")]);
      return (kept ??= playground(models.data, policies)).element;
    }),
  ];
}

function playground(models, policies) {
  const key = playgroundKey(), client = createClient({ baseUrl: root, token: key.token });
  const settings = settingsOf(models, policies), views = new Map();
  const log = h("div.conversation", { role: "log", "aria-label": "Conversation" }), problem = alertLine();
  const message = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 2, required: true, onkeydown });
  const stop = Object.assign(button("Stop", action(problem, () => chat.stop())), { hidden: true });
  const form = h("form.composer", { onsubmit: action(problem, send) }, message, stop, h("button.primary", "Send"));

  function viewOf(reply) {
    if (!views.has(reply)) add(log, views.set(reply, replyView(reply, client)).get(reply).element);
    return views.get(reply);
  }

  function draw(reply) {
    const isFollowing = form.isConnected && scrollY + innerHeight > document.documentElement.scrollHeight - 80;
    viewOf(reply).draw();
    stop.hidden = !chat.messages.some(({ status }) => status === "running" || status === "waiting");
    if (isFollowing) scrollTo(0, document.documentElement.scrollHeight);
  }

  const onChange = (_, reply) => draw(reply);
  const chat = client.chat({
    model: "",
    onText: onChange, onReasoning: onChange, onToolCall: onChange, onWaiting: onChange, onLateReply: draw,
    onConfirm: (call, { reply, signal }) => viewOf(reply).confirm(call, signal),
    onQuestion: (question, { reply, signal }) => viewOf(reply).answer(question, signal),
    onConnect: (connection, { reply, signal }) => viewOf(reply).connect(connection, signal),
  });

  async function send() {
    const { model, terms } = settings.read(), text = message.value;
    await key.grant(terms);
    log.querySelector(".empty")?.remove();
    add(log, h("div.mine", prose(text)));
    message.value = "";
    const sent = chat.send(text, { fields: { model } }), reply = chat.messages.at(-1);
    draw(reply);
    // The reply shows its own failure.
    await sent.catch(() => (message.value ||= reply.runId ? "" : text));
    if (views.has(reply)) draw(reply);
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit(form.lastChild);
  }

  function begin() {
    chat.clear();
    views.clear();
    stop.hidden = true;
    fill(log, empty("playground", "Try the gateway", "Tool calls show as they run, and those that the policy holds ask you here."));
  }

  begin();
  const element = h("div.playground",
    h("section.card.talk", { "aria-label": "Chat" }, log, problem, form),
    h("section.card.stack", { "aria-label": "Settings" },
      settings.fields,
      h("small.quiet", "It uses a key of its own, ", h("bdi.id", playgroundUser()), ", which expires within an hour of its last use."),
      button("New chat", () => (begin(), message.focus()))));
  return { element, close: chat.close };
}

function settingsOf(models, policies) {
  const names = models.map(({ id, agent }) => [id, agent ? `${id} (agent)` : id]);
  const model = select({ onchange: () => (otherField.hidden = Boolean(model.value)) }, [...names, ["", "Another name…"]]);
  const other = h("input", { spellcheck: "false" }), otherField = field("Name", other, "For a model that the config names by a wildcard");
  const tools = h("input", { value: "*", placeholder: "None", spellcheck: "false" });
  const policy = select({}, policies.map((name) => [name, name]), "default");
  otherField.hidden = names.length > 0;
  return {
    fields: [
      field("Model", model), otherField,
      field("Tools", tools, "Names, sets or globs, with commas between. Built-in tools have to be named."),
      field("Policy", policy),
    ],
    read: () => ({ model: model.value || other.value.trim(), terms: { tools: namesIn(tools.value), policy: policy.value } }),
  };
}
