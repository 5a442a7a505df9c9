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
  const settings = settingsOf(models, policies), views = new Map();
  // Each choice of tools and policy has its own key and client. A chat goes on following its replies after the choice changes.
  const clients = new Map(), chats = [];
  const log = h("div.conversation", { role: "log", "aria-label": "Conversation" }), problem = alertLine();
  const message = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 2, required: true, onkeydown });
  const stop = Object.assign(button("Stop", action(problem, stopLatest)), { hidden: true });
  const form = h("form.composer", { onsubmit: action(problem, send) }, message, stop, h("button.primary", "Send"));

  const viewOf = (reply) => views.get(reply);
  const latestOpen = () => [...views.keys()].findLast(({ status }) => status === "running" || status === "waiting");

  async function stopLatest({ detail }) {
    const reply = latestOpen();
    // The second half of a double click would stop the reply before it.
    if (detail < 2 && reply) await Promise.all(chats.map(({ chat }) => chat.stop(reply)));
  }

  function draw(reply) {
    if (!views.has(reply)) return;
    const isFollowing = form.isConnected && scrollY + innerHeight > document.documentElement.scrollHeight - 80;
    viewOf(reply).draw();
    stop.hidden = !latestOpen();
    if (isFollowing) scrollTo(0, document.documentElement.scrollHeight);
  }

  const onChange = (_, reply) => draw(reply);
  const callbacks = {
    onText: onChange, onReasoning: onChange, onToolCall: onChange, onWaiting: onChange, onReconnecting: onChange, onLateReply: draw,
    onConfirm: (call, { reply, signal }) => viewOf(reply).confirm(call, signal),
    onQuestion: (question, { reply, signal }) => viewOf(reply).answer(question, signal),
    onConnect: (connection, { reply, signal }) => viewOf(reply).connect(connection, signal),
  };

  /** The chat and client that carry the conversation on under these terms. */
  function chatFor(terms) {
    const name = JSON.stringify(terms), latest = chats.at(-1);
    if (!clients.has(name)) clients.set(name, createClient({ baseUrl: root, token: playgroundKey(terms) }));
    const client = clients.get(name);
    if (latest?.client !== client) chats.push({ client, chat: client.chat({ model: "", messages: latest?.chat.messages, ...callbacks }) });
    return chats.at(-1);
  }

  async function send() {
    const { model, terms } = settings.read(), text = message.value;
    const { client, chat } = chatFor(terms);
    log.querySelector(".empty")?.remove();
    add(log, h("div.mine", prose(text)));
    message.value = "";
    const sent = chat.send(text, { fields: { model } }), reply = chat.messages.at(-1);
    add(log, views.set(reply, replyView(reply, client)).get(reply).element);
    draw(reply);
    // The reply shows its own failure.
    await sent.catch(() => (message.value ||= reply.runId ? "" : text));
    draw(reply);
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit(form.lastChild);
  }

  const close = () => chats.splice(0).forEach(({ chat }) => chat.close());

  function begin() {
    close();
    views.clear();
    stop.hidden = true;
    fill(log, empty("playground", "Try the gateway", "Tool calls show as they run, and those that the policy holds ask you here."));
  }

  begin();
  const element = h("div.playground",
    h("section.card.talk", { "aria-label": "Chat" }, log, problem, form),
    h("section.card.stack", { "aria-label": "Settings" },
      settings.fields,
      h("small.quiet", "It acts as the user ", h("bdi.id", playgroundUser()), ", with keys that expire within an hour of their last use."),
      button("New chat", () => (begin(), message.focus()))));
  return { element, close };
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
