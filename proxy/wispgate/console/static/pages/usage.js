// A month's model calls: by day, and the dearest models, keys and users.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, fineMoney, money, number, roughly } from "../format.js";
import { button, empty, field, filters, heading, keyLink, link, loaded, meter, named, none, pagedTable } from "../parts.js";
import { columnChart } from "./chart.js";

const tokens = (row) => row.prompt_tokens + row.completion_tokens;

const MEASURES = {
  Spend: { of: (row) => row.cost, exact: money, brief: fineMoney },
  Calls: { of: (row) => row.calls, exact: number, brief: roughly, isWhole: true },
  Tokens: { of: tokens, exact: number, brief: roughly, isWhole: true },
  Cached: { of: (row) => row.cached_tokens, exact: number, brief: roughly, isWhole: true },
};

const keyName = (id, alias) => (alias ? h("a", { href: link("keys", { search: id }) }, named(alias)) : keyLink(id));

/** Two apps may each have a user `1`, so an app's user is shown with its key or issuer. */
const userName = (row) =>
  row.user === null ? none("no user") : h("span", named(row.user), row.user_key_id && [none(" of "), keyName(row.user_key_id, row.user_key_alias)]);

const GROUPS = {
  model: ["Model", (row) => named(row.model)],
  key: ["Key", (row) => keyName(row.key_id, row.key_alias)],
  user: ["User", userName],
};
const FILTERS = { user: "User", key_id: "Key id or alias", model: "Model" };
const PAGE = 8;

const chosen = (values) =>
  Object.fromEntries(Object.keys(FILTERS).map((name) => [name, values[name]?.trim()]).filter(([, value]) => value));

const inWords = (options) => new Intl.DateTimeFormat("en", { ...options, timeZone: "UTC" }).format;
const monthName = inWords({ month: "long", year: "numeric" }), dayName = inWords({ month: "short", day: "numeric" });

export default function usagePage({ query, signal }) {
  const now = new Date().toISOString().slice(0, 7);
  const month = /^2\d{3}-(0[1-9]|1[0-2])$/.test(query.month) ? query.month : now;
  const date = (months, day = 1) => new Date(Date.UTC(month.slice(0, 4), month.slice(5) - 1 + months, day));
  const isoDay = (day) => date(0, day).toISOString().slice(0, 10);
  const step = (label, sign, months) =>
    h("a.button", { href: link("usage", { ...where, month: date(months).toISOString().slice(0, 7) }), "aria-label": label }, sign);
  let where = chosen(query);

  /** Running sums have no filters, so a filtered month comes from its days, whole, and is paged here. */
  async function sums(group_by, { after, limit } = {}) {
    if (!Object.keys(where).length) return get("admin/usage", { month, group_by, after, limit }, signal);
    const days = { start: isoDay(1), end: isoDay(date(1, 0).getUTCDate()) };
    const { data, total } = await get("admin/usage", { group_by, ...days, ...where }, signal);
    const end = (after ?? 0) + (limit ?? data.length);
    data.sort((a, b) => b.cost - a.cost || b.calls - a.calls);
    return { data: data.slice(after ?? 0, end), total, next: end < data.length ? end : null };
  }

  const content = loaded(async () => {
    const { data, total } = await sums("day");
    if (!total.calls && Object.keys(where).length) return empty("usage", "No model calls match", "Each filter must match a whole id or name.");
    if (!total.calls) return empty("usage", `No model calls in ${monthName(date(0))}`, "Each call is counted here as soon as it ends.");
    const days = Array.from({ length: date(1, 0).getUTCDate() }, (_, at) => {
      const day = date(0, at + 1);
      return { name: dayName(day), row: data.find((row) => day.toISOString().startsWith(row.day)) };
    });
    return [
      tiles(total),
      byDay(days, total.cost > 0 ? "Spend" : "Calls"),
      h("div.rankings", Object.entries(GROUPS).map(([group, [title, name]]) => pagedTable({
        label: `Spend by ${group}`,
        page: (after) => sums(group, { after, limit: PAGE }),
        columns: {
          [title]: (row) => [name(row), meter(total.cost ? row.cost / total.cost : row.calls / total.calls)],
          "Calls#": (row) => number(row.calls),
          "Spend#": (row) => money(row.cost),
        },
      }))),
    ];
  });
  const steps = () => [
    step("Previous month", "‹", -1),
    h("strong.month", monthName(date(0))),
    month < now ? step("Next month", "›", 1) : h("button", { disabled: true, "aria-label": "Next month" }, "›"),
  ];
  const months = h("div.row", steps());

  function show(values) {
    where = chosen(values);
    fill(months, steps());
    content.reload();
  }

  return [
    heading("Usage", "What model calls cost, by UTC day.", months),
    filters("usage", show,
      h("input", { type: "hidden", name: "month", value: month }),
      Object.entries(FILTERS).map(([name, label]) => field(label, h("input", { name, value: query[name], spellcheck: "false" }))),
      h("button", "Filter")),
    content,
  ];
}

function tiles(total) {
  const tile = (name, value, note) => h("div.card", h("dt", name), h("dd", h("strong", value), h("small.quiet", note)));
  const { cost, calls, estimated_cost: estimated, unpriced_calls: unpriced, prompt_tokens: input, cached_tokens: cached } = total;
  return h("dl.tiles",
    tile("Spend", money(cost), estimated > 0 ? `${money(estimated)} of it is estimated` : "at the models' prices"),
    tile("Model calls", number(calls), unpriced > 0 ? `${count(unpriced, "call")} had no price` : `${money(cost / calls)} a call`),
    tile("Input tokens", roughly(input), cached > 0
      ? `${roughly(cached)} cached (${Math.round(100 * cached / input)}%)`
      : `${roughly(Math.round(input / calls))} a call, none cached`),
    tile("Output tokens", roughly(total.completion_tokens), `${roughly(Math.round(total.completion_tokens / calls))} a call`));
}

function byDay(days, first) {
  const title = h("h2"), plot = h("div");
  const choices = Object.keys(MEASURES).map((name) => button(name, () => show(name)));

  function show(name) {
    const measure = MEASURES[name];
    for (const each of choices) each.ariaPressed = each.textContent === name;
    fill(title, `${name} by day`);
    fill(plot, columnChart(title.textContent, days.map(({ name, row }) => ({ name, value: row ? measure.of(row) : 0 })), measure));
  }

  show(first);
  return h("section.card.stack", h("div.toolbar", title, h("div.tabs", choices)), plot);
}
