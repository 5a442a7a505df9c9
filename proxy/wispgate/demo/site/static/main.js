// The task manager. It holds a token and no key: the model, the tools and the rules are all on the gateway.

import { confirmCall } from "./confirm.js";
import { showConversation, showReply } from "./conversation.js";
import { fill, h } from "./dom.js";
import { showConnection, signIn } from "./notes.js";
import { showPlans } from "./plans.js";
import { showRecords } from "./records.js";
import { showTasks, taskById } from "./tasks.js";

const AFTER_A_PLAN = "I've done the first step";
const PROMPTS = [
  "What's on my list?",
  "Add “Buy flowers”",
  "Delete task 2",
  "Plan my day",
  AFTER_A_PLAN,
  "Ask a subagent what's due",
  "What do my notes say about the launch?",
  "Clear my list",
];
const REFRESH_MS = 2000;

const byId = (id) => document.getElementById(id);
const { gateway } = document.documentElement.dataset;
const [{ createClient }, session] = await Promise.all([import(`${gateway}/wispgate.js`), fetch("/session").then(jsonOf)]);

const client = createClient({ token: mintToken });
const actions = { gateway, connect: (name) => signIn(client, name).then(refresh), stop };
const chat = client.chat({
  model: "assistant",
  storageKey: `conversation of ${session.user}`,
  holdMs: 500, // An operator may take a while, and the user can go on meanwhile.
  onText: (_, reply) => showReply(reply, actions),
  onToolCall: (_, reply) => showProgress(reply),
  onWaiting: (_, reply) => showProgress(reply),
  onReconnecting: (_, reply) => showReply(reply, actions),
  onLateReply: showProgress,
  onConfirm: (call, { signal }) => confirmCall(call, call.tool === "delete_task" && taskById(call.arguments.id), signal),
  onConnect() {}, // The reply shows a button for as long as it waits.
});

async function jsonOf(response) {
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Calls the back end as the user whom this page shows. If another tab has started over, this one follows it. */
async function backEnd(path, method = "GET") {
  const response = await fetch(path, { method, headers: { "x-demo-user": session.user } });
  if (response.status === 409) {
    chat.clear();
    location.reload();
  }
  return jsonOf(response);
}

async function mintToken() {
  const minted = await backEnd("/token", "POST");
  const until = new Date(minted.expires_at).toLocaleTimeString([], { timeStyle: "short", hourCycle: "h23" });
  const budget = session.budget ? `, up to $${session.budget.toFixed(2)}` : "";
  fill(byId("token"), "This page holds only a token: ", h("code", session.user), `, until ${until}${budget}`);
  return minted;
}

// The conversation

let isBusy = true;

function setBusy(value) {
  isBusy = value;
  // Not `disabled`, which would take the keyboard's place away.
  for (const button of [byId("send"), ...byId("prompts").children]) button.ariaDisabled = isBusy;
  // Stop and Send take each other's place.
  if (document.activeElement === byId(isBusy ? "send" : "stop")) byId("message").focus();
  byId("stop").hidden = !isBusy;
  byId("prompts").children[PROMPTS.indexOf(AFTER_A_PLAN)].hidden = !chat.messages.some(madeAPlan);
}

const madeAPlan = ({ toolCalls }) => toolCalls?.some(({ name, status }) => name === "create_plan" && status === "executed");

async function follow(turn) {
  setBusy(true);
  showConversation(chat.messages, actions);
  // A reply that failed holds its error, and shows it.
  await turn.catch(() => {});
  showConversation(chat.messages, actions);
  setBusy(false);
  refresh();
}

function ask(text) {
  if (isBusy || !text.trim()) return false;
  follow(chat.send(text));
  return true;
}

function stop(reply) {
  chat.stop(reply).catch(showTrouble);
}

function showProgress(reply) {
  showReply(reply, actions);
  refresh();
}

// The panels beside it

const records = [];
let cursor = 0;
let refreshing = null;
let isStale = false;

/** One at a time, so that an older answer never replaces a newer one. */
function refresh() {
  isStale = true;
  refreshing ??= (async () => {
    while (isStale) {
      isStale = false;
      await readPanels().then(() => showTrouble(null), showTrouble);
    }
    refreshing = null;
  })();
}

async function readPanels() {
  const [tasks, connections] = await Promise.all([backEnd("/tasks"), client.request("/v1/connections")]);
  showTasks(tasks);
  showConnection(connections.data[0], client, refresh);
  for (let page; (page = await client.request(`/v1/audit?limit=1000&after=${cursor}`)).data.length; ) {
    cursor = page.next;
    records.push(...page.data);
    showRecords(page.data);
    showPlans(records);
  }
}

function showTrouble(error) {
  const isCutOff = error instanceof TypeError || error?.code === "network_error";
  const text = isCutOff ? "The demo doesn't answer. Is it still running in your terminal?" : (error?.message ?? "");
  if (byId("trouble").textContent !== text) fill(byId("trouble"), text);
  byId("trouble").hidden = !error;
  byId("live").hidden = Boolean(error);
}

// Starting

fill(
  byId("model"),
  session.model
    ? [h("span.badge.good", "Real model"), session.model]
    : [h("span.badge.warn", "Scripted model"), "Everything else is real"],
);
fill(
  byId("about-model"),
  session.model
    ? `You are talking to ${session.model}. Ask anything, or try a prompt below.`
    : "The model follows a script, so it knows only prompts like those below. For a real one, start the demo with a provider's key or Ollama.",
);
fill(byId("prompts"), PROMPTS.map((prompt) => h("button", { onclick: () => ask(prompt) }, prompt)));

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (ask(byId("message").value)) byId("message").value = "";
});
// The second half of a double click on Send lands here.
byId("stop").addEventListener("click", ({ detail }) => detail > 1 || stop());
byId("restart").addEventListener("click", async () => {
  chat.clear();
  await backEnd("/session", "DELETE").then(() => location.reload(), showTrouble);
});

showRecords([]);
showPlans([]);
setInterval(() => document.hidden || refresh(), REFRESH_MS);
refresh();
follow(chat.resume());
