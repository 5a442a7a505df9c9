// The audit panel: the user's own records, gathered under the call that each belongs to.

import { fill, h } from "./dom.js";

const panel = document.getElementById("audit");
const calls = new Map();
const TONES = {
  confirmation_requested: "warn",
  confirmation_accepted: "good",
  function_executed: "good",
  function_outcome_unknown: "warn",
  confirmation_rejected: "bad",
  confirmation_expired: "bad",
  validation_failed: "bad",
  policy_denied: "bad",
  function_errored: "bad",
};

/** Takes those that are new. */
export function showRecords(records) {
  if (!calls.size) fill(panel, !records.length && h("p.empty", "Ask for something, and each step of each tool call will show here as it is recorded."));
  for (const record of records) {
    const key = record.call_id ?? record.id;
    if (!calls.has(key)) calls.set(key, newCall(record));
    const { tier, steps } = calls.get(key);
    if (record.tier) fill(tier, h(`span.badge.${record.tier}`, record.tier));
    const time = new Date(record.timestamp).toLocaleTimeString([], { hourCycle: "h23" });
    steps.append(h(`li.${TONES[record.type] ?? "plain"}`, h("code", record.type), " ", h("time", time)));
  }
}

function newCall({ function: tool, connection, type, args, parent_call_id }) {
  const parts = { tier: h("span.tier"), steps: h("ol") };
  const shownArgs = JSON.stringify(args ?? {});
  const heading = h("h3", h("code", tool ?? connection ?? type), parent_call_id && h("span.badge", "subagent"), parts.tier);
  panel.prepend(h("div.record", heading, shownArgs !== "{}" && h("pre", shownArgs), parts.steps));
  return parts;
}
