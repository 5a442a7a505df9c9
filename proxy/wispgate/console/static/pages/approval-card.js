// One waiting call. Its arguments are never clipped or folded, and the buttons come after their end.

import { get, now, post } from "../api.js";
import { fill, h } from "../dom.js";
import { capital, count, duration } from "../format.js";
import { jsonBlock, jsonText } from "../json.js";
import { action, badge, decisionButton, facts, keyLink, named, runLink, time } from "../parts.js";
import { refreshWaiting } from "../waiting.js";

const LONG = 1000;
const SOON = 5 * 60_000;

export const decider = ({ decided_by: key, decided_by_user: user }) =>
  user ? `user ${user}` : key === "master" ? "the master key" : key;

export function outcomeOf(approval) {
  const by = decider(approval), why = approval.decision_reason;
  return [h("strong", capital(approval.status)), by && [" by ", named(by)], why && [": ", named(why)]];
}

export const aboutCall = (approval) =>
  facts({
    User: named(approval.user),
    Key: keyLink(approval.key_id),
    Run: runLink(approval.run_id),
    Asked: time(approval.created_at),
  });

export function approvalCard(approval, onClosed) {
  const path = `v1/approvals/${approval.id}`, size = jsonText(approval.arguments).length;
  const left = h("span.left"), problem = h("span.problem", { role: "alert" });
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  const reason = h("input", {
    "aria-label": "Reason", placeholder: "Reason, if any", maxlength: 2000,
  });
  const decide = action(problem, async (event) => {
    const approve = event.currentTarget.classList.contains("primary");
    try {
      close(await post(path, { approve, reason: reason.value.trim() || null }));
    } catch (error) {
      await refresh();
      throw error;
    }
    refreshWaiting();
  });
  const buttons = h("div.row", decisionButton("Reject", decide, ".danger"), decisionButton("Approve", decide, ".primary"));
  const element = h("article.card.approval", { "aria-labelledby": approval.id },
    h("header",
      h("h2.id", { id: approval.id }, approval.tool),
      badge(approval.tier),
      approval.decider === "user" && badge("asks its user"),
      left),
    h("div.why", h("p", approval.reason), aboutCall(approval)),
    h("div.arguments",
      size > LONG && h("p.notice.warn", `These arguments are long: ${count(size, "character")}. Read to their end.`),
      jsonBlock(approval.arguments),
      h("p.end", `End of arguments · ${count(size, "character")}`)),
    h("footer", h("div.verdict", outcome, problem), h("div.decide", reason, buttons)));
  let isOpen = true;

  function close(latest) {
    if (!isOpen || latest.status === "pending") return;
    isOpen = false;
    fill(outcome, outcomeOf(latest));
    if (buttons.contains(document.activeElement)) outcome.focus({ preventScroll: true });
    element.classList.add("closed", latest.status);
    reason.readOnly = true;
    onClosed();
  }

  // If it fails, the next poll asks again. Erasing a user removes their approvals.
  const refresh = () => get(path).then(close, (error) => error.status === 404 && close({ status: "removed" }));

  function tick() {
    if (!isOpen) return;
    const ms = Date.parse(approval.expires_at) - now();
    fill(left, ms >= 1000 ? `${duration(ms - (ms % 1000)).replace(".0", "")} left` : "Expiring");
    left.classList.toggle("soon", ms < SOON);
    if (ms <= 0) refresh();
  }

  tick();
  return {
    element, refresh, tick, createdAt: approval.created_at, isOpen: () => isOpen, hasDraft: () => Boolean(reason.value),
  };
}
