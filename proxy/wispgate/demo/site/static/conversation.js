// The turns, each reply with its calls. Elements are kept and refilled, so that focus and open rows stay.

import { fill, h, withText } from "./dom.js";
import { guarded } from "./guard.js";

const log = document.getElementById("conversation");
const drawn = new WeakMap();
const STATES = {
  new: ["busy", "Checking"],
  started: ["busy", "Running"],
  waiting: ["warn", "Waiting"],
  executed: ["good", "Done"],
  rejected: ["bad", "Rejected"],
  denied: ["bad", "Denied"],
  invalid: ["bad", "Invalid"],
  errored: ["bad", "Failed"],
  unknown: ["warn", "Outcome unknown"],
};

// The log stays at its end as it grows or the window changes, unless the reader has scrolled back.
let isAtEnd = true;
let lastTop = 0;
const keepAtEnd = () => isAtEnd && log.querySelector(".said") && log.scrollTo(0, log.scrollHeight);
new ResizeObserver(keepAtEnd).observe(log);
log.addEventListener("scroll", () => {
  const isNearEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  if (isNearEnd || log.scrollTop < lastTop) isAtEnd = isNearEnd;
  lastTop = log.scrollTop;
});

const prose = (name, text) => withText(name, text, { prose: true });

export function showConversation(messages, actions) {
  if (messages.length) log.querySelector(".welcome")?.remove();
  for (const message of messages) {
    if (!drawn.has(message)) {
      drawn.set(message, message.role === "user" ? { element: prose("p.said", message.content) } : newReply());
      log.append(drawn.get(message).element);
      isAtEnd = true;
    }
    if (message.role !== "user") showReply(message, actions);
  }
}

function newReply() {
  const parts = { calls: h("ol.calls"), text: h("div"), status: h("div") };
  return { ...parts, rows: new Map(), element: h("div.reply", Object.values(parts)) };
}

export function showReply(reply, actions) {
  const view = drawn.get(reply);
  if (!view) return;
  for (const call of reply.toolCalls) showCall(view, call, reply);
  redraw(view.text, reply.content, () => reply.content && prose("p.answer", reply.content));
  redraw(view.status, [reply.status, reply.waits, reply.error, reply.finishReason, reply.isReconnecting], () => statusOf(reply, actions));
  keepAtEnd();
}

/** A screen reader reads out whatever is put into the log, changed or not. */
function redraw(element, state, draw) {
  const key = JSON.stringify(state);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const hadFocus = element !== document.activeElement && element.contains(document.activeElement);
  fill(element, draw());
  if (hadFocus) log.focus({ preventScroll: true });
}

function showCall(view, call, reply) {
  if (!view.rows.has(call.id)) {
    const row = { summary: h("summary"), body: h("dl"), nested: h("ol.calls") };
    const list = view.rows.get(call.parent_id)?.nested ?? view.calls;
    const ontoggle = ({ target }) => target.open && target.scrollIntoView({ block: "nearest" });
    list.append(h("li.call", h("details", { ontoggle }, row.summary, row.body), row.nested));
    view.rows.set(call.id, row);
  }
  const { summary, body } = view.rows.get(call.id);
  // A call's own status knows nothing of a sign-in that it waits for.
  const needsSignIn = reply.waits.some((wait) => wait.call_id === call.id && wait.kind === "consent");
  const status = needsSignIn ? "waiting" : call.status;
  const [tone, state] = STATES[status] ?? ["busy", status];
  const args = JSON.stringify(call.arguments);
  redraw(summary, [status, args], () => [
    h(`span.dot.${tone}`),
    h("code.name", call.name),
    h("span.brief", brief(call.arguments)),
    h(`span.state.${tone}`, state),
  ]);
  redraw(body, [args, call.result], () => [
    h("dt", "Arguments"),
    h("dd", h("pre", args)),
    call.result !== null && [h("dt", "Result"), h("dd", h("pre", asText(call.result)))],
  ]);
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function brief(args) {
  if (args?.constructor !== Object) return asText(args);
  const telling = Object.entries(args).filter(([name]) => name !== "plan_id");
  return telling.map(([name, value]) => `${name}: ${[value].flat().map(asText).join(", ")}`).join(" · ");
}

function statusOf(reply, { gateway, connect, stop }) {
  if (reply.status === "cancelled") return h("p.ending", "Stopped.");
  if (reply.error) return h("p.ending.bad", reply.error.message);
  if (reply.status === "completed") return reply.finishReason === "length" && h("p.ending", "The answer was cut short.");
  if (reply.isReconnecting) return h("p.ending", "Reconnecting…");

  const waitFor = (kind) => reply.waits.find((wait) => wait.kind === kind);
  const giveUp = guarded(h("button", { onclick: () => stop(reply) }, "Never mind"));
  if (waitFor("consent")) {
    const { server } = waitFor("consent");
    return h(
      "div.waiting",
      h("p", h("strong", "Sign in to go on."), " The gateway keeps the grant, and this page never sees it."),
      giveUp,
      h("button.primary", { onclick: () => connect(server) }, `Connect ${server}`),
    );
  }
  if (waitFor("approve")) {
    return h(
      "div.waiting",
      h("p", h("strong", "An operator has to approve this."), " The master key is in your terminal."),
      giveUp,
      h("a.button.primary", { href: `${gateway}/console/`, target: "_blank" }, "Open the console"),
    );
  }
  return h("p.working", { role: "img", "aria-label": "Working" }, h("i"), h("i"), h("i"));
}
