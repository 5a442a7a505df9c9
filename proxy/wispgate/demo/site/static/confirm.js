// The confirmation dialog. It shows the arguments that the gateway validated and stored, which are what will run.

import { h, withText } from "./dom.js";
import { guarded } from "./guard.js";

const QUESTIONS = {
  add_task: ["Add this task?", "Add"],
  delete_task: ["Delete this task?", "Delete"],
  delete_plan: ["Delete this plan?", "Delete"],
};

/** `task` is the one that the call is about, if the page knows it. */
export function confirmCall({ tool, arguments: args, tier, reason }, task, signal) {
  const [question, verb] = QUESTIONS[tool] ?? ["Run this tool?", "Run"];
  const answer = (value) => ({ onclick: () => dialog.close(value) });
  // Nothing scrolls but the whole, and the buttons come last: whoever reaches them has the arguments' end in view.
  const dialog = h(
    "dialog.confirm",
    { "aria-labelledby": "confirm-title" },
    h("h2", { id: "confirm-title", tabindex: -1, autofocus: true }, question),
    h("p.quiet", reason ?? "The assistant asks, and nothing runs until you agree."),
    task && h("p.subject", task.title),
    h(
      "div.stored",
      h("p", h("code", tool), h(`span.badge.${tier}`, tier)),
      h("dl", Object.entries(args).map(([name, value]) => [h("dt", name), h("dd", shown(value))])),
    ),
    h(
      "div.choices",
      guarded(h("button", answer("no"), "Reject")),
      guarded(h(tier === "destructive" ? "button.primary.destroy" : "button.primary", answer("yes"), verb)),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener("abort", () => dialog.close());
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

const shown = (value) => withText("pre", typeof value === "string" ? value : JSON.stringify(value), { lines: true });
