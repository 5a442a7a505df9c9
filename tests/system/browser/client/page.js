// Uses the client as a page would, and keeps in `seen` all that it was told. `mint` is the test's back end.

const query = new URLSearchParams(location.search);
const wispgate = await import(`${query.get("gateway")}/wispgate.js`);
const seen = { texts: [], calls: [], waits: [], asked: [], late: [], reconnecting: [] };
const element = (id) => document.getElementById(id);

function dialog(about, choices, signal) {
  seen.asked.push(about);
  const box = element("dialogs").appendChild(document.createElement("div"));
  box.role = "dialog";
  signal.addEventListener("abort", () => box.remove());
  return new Promise((resolve) => {
    for (const [textContent, choose] of Object.entries(choices)) {
      const onclick = () => (box.remove(), resolve(choose()));
      box.append(Object.assign(document.createElement("button"), { textContent, onclick }));
    }
  });
}

/** Notes how a promise settles, under this name in `seen`. */
function track(promise, name = "outcome") {
  delete seen[name];
  promise.then(
    (value) => (seen[name] = { value: structuredClone(value) }),
    ({ name: kind, status, code, message }) => (seen[name] = { error: { kind, status, code, message } }),
  );
}

/** Counted in storage, so that the count outlasts a reload. */
const counted = (name, handler, more) => ({
  name,
  handler(args) {
    localStorage[name] = Number(localStorage[name] ?? 0) + 1;
    return handler(args);
  },
  ...more,
});

const options = {
  model: "chat",
  storageKey: "chat",
  tools: [
    counted("remember", ({ value }) => ({ kept: (localStorage.kept = value) })),
    counted("wipe", () => {}, { riskTier: "destructive" }),
    counted("fail", () => Promise.reject(new Error("The clipboard is locked."))),
    counted("linger", () => new Promise((resolve) => (window.finish = resolve))),
  ],
  onText: (text) => seen.texts.push((element("text").textContent = text)),
  onReasoning: (text) => (element("reasoning").textContent = text),
  onToolCall: (call) => seen.calls.push(structuredClone(call)),
  onWaiting: (waits) => seen.waits.push(waits.map((wait) => wait.kind)),
  onReconnecting: (value) => seen.reconnecting.push(value),
  onLateReply: (reply) => seen.late.push(structuredClone(reply)),
  onConfirm: (call, { signal }) => dialog(call, { Yes: () => true, No: () => false }, signal),
  onQuestion: (question, { signal }) => dialog(question, { Answer: () => window.answer }, signal),
  onConnect: (about, { signal }) =>
    dialog(about, { Connect: () => track(client.connect(about.name), "connected") }, signal),
  ...JSON.parse(query.get("options")),
};
const client = wispgate.createClient({ token: () => mint() });
Object.assign(window, { wispgate, seen, track, client, options, chat: client.chat(options) });
