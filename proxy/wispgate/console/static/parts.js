// The pieces that pages are made of.

import { post } from "./api.js";
import { add, fill, h, withText } from "./dom.js";
import { moment, shortId } from "./format.js";
import { guarded } from "./guard.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["read", "approved", "completed", "executed", "ready", "active"],
  warn: ["write", "pending", "waiting", "unknown", "withheld"],
  bad: ["destructive", "rejected", "failed", "errored", "invalid", "denied", "down", "blocked"],
};

export function badge(word, tone = Object.keys(TONES).find((each) => TONES[each].includes(word))) {
  return h(tone ? `span.badge.${tone}` : "span.badge", word);
}

export function link(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${search && `?${search}`}`;
}

export const brand = () => h("span.brand", h("img", { src: "static/logo.svg", alt: "" }), "Wispgate");
export const time = (iso) => h("time", { datetime: iso, title: iso }, moment(iso));
export const none = (word = "—") => h("span.quiet", word);
export const named = (text) => (text === null || text === undefined ? none() : h("bdi", {}, text));
export const runLink = (id) => h("a.id", { href: link(`runs/${encodeURIComponent(id)}`) }, shortId(id));
export const button = (label, onclick, kind = "") => h(`button${kind}`, { type: "button", onclick }, label);

/** A button that approves, rejects or destroys something. A double click or a held key makes one decision: see `guarded`. */
export const decisionButton = (label, onclick, kind) => guarded(button(label, onclick, kind));

/** The first of some names, and how many others there are. */
export const firstOf = (names, otherwise) =>
  names.length
    ? h("div.chips", { title: names.join(", ") }, h("bdi.chip", names[0]), names.length > 1 && none(`+${names.length - 1}`))
    : none(otherwise);

export const keyLink = (id) =>
  /^key_/.test(id) ? h("a.id", { href: link("keys", { search: id }) }, shortId(id)) : named(id);

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", { tabindex: -1 }, title), h("p.quiet", about)), h("div.row", actions));

export const empty = (name, title, advice) => h("div.empty", icon(name), h("h2", title), h("p.quiet", advice));
export const loading = () => h("div.loading", { role: "status" }, h("span.unread", "Loading"), h("i"), h("i"), h("i"));
export const alertLine = () => h("p.problem", { role: "alert" });

export const failure = (error, retry) =>
  h("div.notice.bad", { role: "alert" }, h("p", error.message), button("Try again", retry));

/** Pairs of a name and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))));

export const tabs = (label, path, name, choices, chosen) =>
  h("nav.tabs", { "aria-label": label }, Object.entries(choices).map(([value, text]) =>
    h("a", { href: link(path, { [name]: value }), "aria-current": value === chosen && "page" }, text)));

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const note = hint && h("small.quiet", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { for: control.id }, label), control, note);
}

export function select(attributes, choices, chosen) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", attributes, options);
}

/** A handler that runs once at a time and shows its failure. A disabled button would lose the focus. */
export function action(problem, work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const control = event.submitter ?? event.currentTarget;
    isBusy = true;
    control.setAttribute("aria-disabled", "true");
    fill(problem);
    try {
      await work(event);
    } catch (error) {
      fill(problem, error.message);
    } finally {
      isBusy = false;
      control.removeAttribute("aria-disabled");
    }
  };
}

/** An element that shows a placeholder, then what `build` gives or its failure. `reload` builds again. */
export function loaded(build) {
  const place = h("div.stack", loading());
  place.reload = async () => {
    try {
      fill(place, await build());
    } catch (error) {
      fill(place, failure(error, () => fill(place, loading()).reload()));
    }
  };
  place.reload();
  return place;
}

/** `columns` maps each heading to its cell's content. A heading that ends in `#` is of numbers. */
export function table(label, columns, items) {
  const cell = (tag, name, ...rest) => h(name.endsWith("#") ? `${tag}.number` : tag, ...rest);
  const names = Object.keys(columns), title = (name) => name.replace(/#$/, "");
  const row = (item) =>
    h("tr", names.map((name) => cell("td", name, { "data-label": title(name) }, columns[name](item))));
  const head = h("tr", names.map((name) => cell("th", name, { scope: "col" }, title(name))));
  const element = h("table", { "aria-label": label }, h("thead", head), h("tbody", items.map(row)));
  return Object.assign(element, { row });
}

/** A table that grows a page at a time. `page(cursor)` gives `{data, next}`. */
export function pagedTable({ label, columns, page, nothing }) {
  return loaded(async () => {
    let { data, next } = await page(null);
    if (!data.length && !next) return nothing;
    const list = table(label, columns, data), problem = alertLine();
    const more = h("div.more", { hidden: !next }, problem, button("Show more", action(problem, async () => {
      ({ data, next } = await page(next));
      const rows = data.map(list.row);
      add(list.tBodies[0], rows);
      more.hidden = !next;
      const first = rows[0] ?? list.tBodies[0].lastChild;
      first.tabIndex = -1;
      first.focus({ preventScroll: true });
    })));
    return h("div.sheet", list, more);
  });
}

/** A modal dialog, which is gone once closed. */
export function dialog(title, ...content) {
  const id = `dialog-${++fields}`;
  const element = h("dialog", { "aria-labelledby": id, onclose: () => element.remove() },
    h("header", h("h2", { id }, title), button("Close", () => element.close(), ".small")),
    h("div.stack", content));
  document.querySelector("main").append(element);
  element.showModal();
  return element;
}

/** A dialog that asks before `work`, and stays open if that fails. */
export function askFirst(title, warning, verb, work) {
  const problem = alertLine();
  const proceed = action(problem, async () => {
    const after = await work();
    element.close();
    after?.focus();
  });
  const element = dialog(title, h("p", warning), problem, h("div.row.last", decisionButton(verb, proceed, ".danger")));
}

/**
 * A form whose values go into the address, and to `show`. The page isn't made anew, so the focus stays. The gateway
 * masks any secret among them first. The form's `apply()` does the same, and gives the values, or null if it failed.
 */
export function filters(path, show, ...content) {
  const problem = alertLine();
  let turns = 0;
  async function apply() {
    const typed = Object.fromEntries(new FormData(form)), turn = ++turns;
    fill(problem);
    const { values } = await post("admin/mask", { values: typed }).catch((error) => (fill(problem, error.message), {}));
    if (!values || !form.isConnected) return null;
    if (turn < turns) return values;
    for (const [name, value] of Object.entries(values)) {
      const control = form.elements.namedItem(name);
      if (control.value === typed[name]) control.value = value;
    }
    if (location.hash !== link(path, values)) history.pushState(null, "", link(path, values));
    show(values);
    return values;
  }
  const onsubmit = (event) => (event.preventDefault(), apply());
  // With autocomplete, the browser would keep a pasted secret for its suggestions.
  const form = h("form.filters", { role: "search", autocomplete: "off", spellcheck: "false", onsubmit }, content, problem);
  return Object.assign(form, { apply });
}

/** A mark that covers part of its parent, from 0 to 1. The CSP allows no `style` attribute. */
export function span(name, from, to, attributes = {}) {
  const element = h(name, attributes), within = (share) => Math.min(1, Math.max(0, share || 0));
  element.style.setProperty("--from", within(from));
  element.style.setProperty("--size", within(to) - within(from));
  return element;
}

export const meter = (share, tone = "") => h(`div.meter${tone}`, share > 0 && span("i", 0, share));
export const prose = (text) => withText("p.prose", text, { prose: true });
