import { get, now, post } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration, money } from "../format.js";
import { guarded } from "../guard.js";
import {
  action, alertLine, askFirst, badge, button, empty, filters, firstOf, heading, meter, named, none, pagedTable,
} from "../parts.js";
import { editKey, mintKey, nameOf } from "./key-form.js";

const NEARLY_SPENT = 0.8;

export default function keysPage({ query, signal }) {
  const list = h("div"), total = h("span.quiet", { role: "status" }), problem = alertLine();
  const search = h("input", {
    type: "search", name: "search", value: query.search, "aria-label": "Search keys", placeholder: "Alias, user, id or secret",
  });
  let shown;

  function show(values) {
    shown = values;
    const text = values.search ?? "";
    const page = async (after) => {
      const found = await get("key/list", { search: text, after, size: 50, return_full_object: true }, signal);
      fill(total, found.total_count > 0 && count(found.total_count, "key"));
      return { data: found.keys, next: found.next };
    };
    const nothing = text
      ? empty("keys", "No key matches", "A search takes a whole id, or how an alias or a user begins.")
      : empty("keys", "No keys yet", "A key says which models and tools a client may use, and how much it may spend.");
    fill(list, pagedTable({ label: "Keys", columns, page, nothing }));
  }

  function actions(key) {
    const control = (label, onclick) =>
      h("button.small", { type: "button", onclick, "aria-label": `${label} ${nameOf(key)}` }, label);
    const change = async (route) => redraw(await post(route, { key: key.token_id }), 1);
    const warning = "Its requests, its tokens and its runs' next steps will be refused until you unblock it.";
    const element = h("div.actions",
      control("Edit", () => editKey(key, (changed) => (changed ? redraw(changed, 0) : (show(shown), search)))),
      key.blocked
        ? guarded(control("Unblock", action(problem, async () => (await change("key/unblock")).focus())))
        : control("Block", () => askFirst(`Block ${nameOf(key)}?`, warning, "Block key", () => change("key/block"))));

    /** Gives the button that is now where the pressed one was. */
    function redraw(changed, pressed) {
      const row = element.closest("table").row(changed);
      element.closest("tr").replaceWith(row);
      return row.querySelectorAll("button")[pressed];
    }

    return element;
  }

  const columns = {
    Key: (key) => [h("strong", named(nameOf(key))), key.key_alias && h("small.quiet.id", key.key_name)],
    Status: statusOf,
    User: (key) => named(key.user_id),
    Models: (key) => firstOf(key.models, "all"),
    Tools: (key) => [firstOf(key.tools, "none"), key.tools.length > 0 && h("small.quiet", "policy: ", named(key.policy))],
    Spend: spendOf,
    "Actions#": actions,
  };
  show(query);
  return [
    heading("Keys", "Who may use what, and how much of each budget is spent.",
      button("New key", () => mintKey(() => ((search.value = ""), search.form.requestSubmit())), ".primary")),
    h("div.toolbar", filters("keys", show, search, h("button", "Search")), total),
    problem,
    list,
  ];
}

function statusOf(key) {
  const left = Date.parse(key.expires) - now();
  return [
    h("div.chips", badge(key.blocked ? "blocked" : left <= 0 ? "expired" : "active"), key.public && badge("public")),
    left > 0 && h("small.quiet", { title: key.expires }, `${duration(left)} left`),
  ];
}

function spendOf({ spend, max_budget: budget, budget_duration: period }) {
  if (budget === null) return h("div.spend", h("p", money(spend), none(" · no budget")));
  const share = budget ? spend / budget : 1;
  return h("div.spend",
    h("p", money(spend), none(` of ${money(budget)}${period ? ` / ${period.replace(/\d$/, "$&s")}` : ""}`)),
    meter(share, share >= 1 ? ".bad" : share >= NEARLY_SPENT ? ".warn" : ""));
}
