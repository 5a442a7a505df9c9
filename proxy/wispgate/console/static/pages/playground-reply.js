// One reply in the playground, and what it asks of its user.

import { parse } from "../api.js";
import { add, fill, h } from "../dom.js";
import { count } from "../format.js";
import { jsonBlock, jsonText } from "../json.js";
import { action, alertLine, badge, decisionButton, field, link, named, prose, runLink } from "../parts.js";
import { callDetails, WAITS } from "./run-timeline.js";

export function replyView(reply, client) {
  const thought = h("div"), reasoning = h("details", h("summary.quiet", "Reasoning"), thought);
  const calls = h("div.calls"), text = h("div"), asks = h("div.stack"), state = h("p.aside");
  const drawn = new Map();

  function drawCall(call) {
    const old = drawn.get(call.id), version = jsonText(call);
    if (old?.version === version) return;
    const element = callDetails(call, call.status === "started" && h("small.quiet", call.progress?.message));
    element.classList.toggle("inner", Boolean(call.parent_id));
    element.open = old?.element.open;
    old ? old.element.replaceWith(element) : add(calls, element);
    drawn.set(call.id, { element, version });
  }

  function draw() {
    const { content, status, usage, error, runId, waits } = reply, wait = waits.find(({ kind }) => kind in WAITS);
    reasoning.hidden = !reply.reasoning;
    fill(thought, prose(reply.reasoning));
    reply.toolCalls.forEach(drawCall);
    fill(text, content && prose(content), error && h("p.problem", error.message));
    const notes = [
      reply.isReconnecting ? "Reconnecting…" : wait ? WAITS[wait.kind] : status === "running" && "Working…",
      wait?.kind === "approve" && h("a", { href: link("approvals") }, "Open the inbox"),
      usage && count(usage.total_tokens, "token"),
      runId && runLink(runId),
    ];
    fill(state, notes.filter(Boolean).map((note, at) => [at > 0 && " · ", note]));
  }

  /** Shows what `build` makes until it gives an answer, or the wait is over. */
  const ask = (label, signal, build) => new Promise((resolve) => {
    const close = (answer) => {
      if (box.contains(document.activeElement)) document.querySelector(".composer textarea").focus();
      box.remove();
      resolve(answer);
    };
    const box = h("div.ask.stack", { role: "group", "aria-label": label }, build(close));
    signal.addEventListener("abort", () => box.remove());
    add(asks, box);
    box.scrollIntoView({ block: "nearest" });
  });

  const askFor = (label, verb, work) => {
    const input = h("input", { required: true }), problem = alertLine();
    return h("form.stack", { onsubmit: action(problem, () => work(input.value)) },
      field(label, input), problem, h("div.row.last", h("button.primary", verb)));
  };

  return {
    element: h("div.reply", reasoning, calls, text, asks, state),
    draw,
    confirm: (call, signal) => ask(`Confirm ${call.tool}`, signal, (close) => [
      h("div", h("div.row", h("strong.id", call.tool), badge(call.tier)), h("p.quiet", call.reason)),
      jsonBlock(call.arguments),
      h("div.row.last",
        decisionButton("Reject", () => close(false), ".danger"),
        decisionButton("Approve", () => close(true), ".primary")),
    ]),
    answer: ({ question, server, schema }, signal) => ask("Question", signal, (close) => [
      server && h("p.quiet", named(server), " asks:"),
      prose(question),
      schema && jsonBlock(schema),
      askFor(schema ? "Your answer, as JSON" : "Your answer", "Answer", (value) => close(schema ? parse(value) : value)),
    ]),
    // The console's pages keep no hold on windows that they open, so the code has to be pasted.
    connect: ({ name, link: href }, signal) => ask(`Connect ${name}`, signal, (close) => [
      h("p", h("a", { href, target: "_blank", rel: "noreferrer" }, `Sign in to ${name}`), ", then paste the code that you are shown."),
      askFor("Code", "Connect", (code) => client.connect(name, { code: code.trim() }).then(close)),
    ]),
  };
}
