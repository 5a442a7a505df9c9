// The log's verified state. A long log is slow to verify, so this shows the last result until asked for another.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import { action, alertLine, button, time } from "../parts.js";

export function verification(signal) {
  const state = h("div", { role: "status" }), problem = alertLine();
  const element = h("section.notice", { "aria-label": "Verification" }, h("div", state, problem),
    button("Verify now", action(problem, verify), ".small"));

  function show(last) {
    element.className = `notice ${last ? (last.report.ok ? "good" : "bad") : "warn"}`;
    fill(state, last ? verdict(last) : h("p", h("strong", "Not verified yet."), " Verifying checks each record against its seal."));
  }

  async function verify() {
    const before = [...state.childNodes];
    fill(state, h("p", "Verifying…"));
    try {
      show({ report: await post("admin/audit/verify"), timestamp: new Date().toISOString() });
    } catch (error) {
      fill(state, before);
      throw error;
    }
  }

  get("admin/audit/verify", {}, signal).then(({ last }) => show(last), (error) => fill(problem, error.message));
  return element;
}

function verdict({ report, timestamp }) {
  const { ok, verified, after, through, unsealed, faults, more_faults: more } = report;
  if (!ok) {
    return [
      h("p", h("strong", "Verification failed"), " on ", time(timestamp), "."),
      h("ul", faults.map(({ message }) => h("li", message)), more > 0 && h("li", `And ${count(more, "more fault")}.`)),
    ];
  }
  return h("p", h("strong", "Verified"), " on ", time(timestamp), ": ",
    verified ? `${count(verified, "record")} intact, up to number ${number(through)}.` : "there was no sealed record.",
    after > 0 && ` The ${number(after)} in archives were not checked.`,
    unsealed > 0 && ` ${number(unsealed)} more had no seal yet.`);
}
