// Where a run's time went, by its audit records, as bars on one scale.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { span } from "../parts.js";

const LANES = { model: "Model", work: "Tools", wait: "Approval" };
const BEGINS = { confirmation_requested: "wait", function_started: "work" };
const DECISIONS = ["confirmation_accepted", "confirmation_rejected", "confirmation_expired"];
const ENDS = [...DECISIONS, "function_executed", "function_errored", "function_outcome_unknown"];

export function timesOf(run, records) {
  const start = Date.parse(run.created_at), whole = Math.max(run.duration_ms, 1);
  const parents = new Set(run.tool_calls.map((call) => call.parent_id));
  const periods = [], calls = new Map();
  let cost = 0;
  for (const record of records) {
    const at = Date.parse(record.timestamp) - start, { type, call_id: id } = record;
    if (type === "model_call") {
      periods.push({ lane: "model", from: at - (record.duration_ms ?? 0), to: at });
      cost += record.cost ?? 0;
    } else if (id) {
      const call = calls.get(id) ?? calls.set(id, { periods: [] }).get(id);
      call.tier ??= record.tier;
      if (DECISIONS.includes(type)) call.decision = record;
      if (call.open && call.open.lane === BEGINS[type]) continue; // It goes on after a wait.
      if (call.open && (ENDS.includes(type) || BEGINS[type])) [call.open.to, call.open] = [at, null];
      if (!BEGINS[type]) continue;
      call.periods.push((call.open = { lane: BEGINS[type], from: at, to: whole }));
      // The time of a call with work inside is in the lanes already, as that work's.
      if (!(parents.has(id) && call.open.lane === "work")) periods.push(call.open);
    }
  }

  const bars = (some) =>
    h("span.bars",
      h("span.track", some.map(({ lane, from, to }) => span(`i.${lane}`, from / whole, to / whole))),
      h("span.length", some.length > 0 && duration(covered(some))));
  const lane = ([name, title]) => {
    const own = periods.filter((each) => each.lane === name);
    return own.length > 0 && h("div", h("span", title), bars(own));
  };
  return {
    cost,
    lanes: () => periods.length > 0 && h("div.lanes", Object.entries(LANES).map(lane)),
    of: (id) => ({ ...calls.get(id), bars: bars(calls.get(id)?.periods ?? []) }),
  };
}

/** Periods that overlap count once. */
function covered(periods) {
  let total = 0, reached = -Infinity;
  for (const { from, to } of periods.toSorted((a, b) => a.from - b.from)) {
    total += Math.max(0, to - Math.max(from, reached));
    reached = Math.max(reached, to);
  }
  return total;
}
