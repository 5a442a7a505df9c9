// Plans live in the gateway, behind its tools. The page rebuilds them from the audit records of those tools.

import { fill, h } from "./dom.js";

const STATUSES = { todo: "To do", in_progress: "In progress", done: "Done" };

const CHANGES = {
  create_plan(plans, { title, items = [] }, { plan_id, item_ids }) {
    plans.set(plan_id, { title, items: new Map(item_ids.map((id, place) => [id, { title: items[place] }])) });
  },
  delete_plan: (plans, { plan_id }) => plans.delete(plan_id),
  add_plan_item: (plans, args, { item_id }) => plans.get(args.plan_id).items.set(item_id, { ...args }),
  update_plan_item: (plans, args) => Object.assign(plans.get(args.plan_id).items.get(args.item_id), args),
  remove_plan_item: (plans, { plan_id, item_id }) => plans.get(plan_id).items.delete(item_id),
};

export function showPlans(records) {
  const plans = new Map();
  const argsByCall = new Map();
  for (const { type, function: tool, call_id, args, result } of records) {
    if (type === "function_started") argsByCall.set(call_id, args);
    if (type === "function_executed") CHANGES[tool]?.(plans, argsByCall.get(call_id), JSON.parse(result));
  }
  const newestFirst = [...plans.values()].reverse().map(drawPlan);
  fill(document.getElementById("plans"), plans.size ? newestFirst : h("p.empty", "None yet. Ask for one."));
}

function drawPlan({ title, items }) {
  const steps = [...items.values()];
  const done = steps.filter(({ status }) => status === "done").length;
  return h(
    "div.plan",
    h("h3", h("span", title), " ", h("span.count", `${done} of ${steps.length}`)),
    h("progress", { value: done, max: steps.length || 1, "aria-label": "Steps done" }),
    h("ol", steps.map(drawStep)),
  );
}

function drawStep({ title, status = "todo", notes }) {
  const mark = h("span.mark", { role: "img", "aria-label": STATUSES[status] });
  return h(`li.${status}`, mark, h("span.title", title, notes && h("small", notes)));
}
