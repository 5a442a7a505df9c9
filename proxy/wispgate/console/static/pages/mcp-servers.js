// MCP servers' state, and their changed definitions, each shown whole with the change marked.

import { post } from "../api.js";
import { h, withText } from "../dom.js";
import { capital, count } from "../format.js";
import { jsonText } from "../json.js";
import { action, alertLine, badge, button, named } from "../parts.js";

export function serverCard({ name, state, error, revision, tools, withheld, changes }) {
  const unexplained = withheld.filter((tool) => !changes.some((change) => change.name === tool.name));
  const about = [count(tools.length, "tool"), withheld.length && `${withheld.length} withheld`, revision && `MCP ${revision}`];
  return h("section.card.server", { "aria-label": `Server ${name}` },
    h("div.toolbar", h("h2", name), badge(state.replace("_", " "))),
    h("p.quiet", about.filter(Boolean).join(" · ")),
    error && h("p.problem", error),
    state === "per_user" && h("p.quiet", "Each user signs in, so these are the tools that users have been shown."),
    unexplained.map((tool) => h("p", h("bdi.id", tool.name), ": ", named(tool.reason))));
}

export function changeCard(server, change, onAccepted) {
  const problem = alertLine();
  const accept = action(problem, async () => {
    const { accepted } = await post(`admin/mcp/${encodeURIComponent(server.name)}/accept`, { hashes: [change.hash] });
    if (!accepted.length) throw new Error("This version no longer waits to be accepted. Reload the page.");
    await onAccepted(change);
  });
  return h("article.card.stack.change", { "aria-label": `Change to ${change.name}` },
    h("div",
      h("div.row", h("h2.id", change.name), badge("changed", "warn")),
      h("p.quiet", "Models obey what a tool says of itself, so this version is withheld until you accept it.")),
    Object.keys(change.new).map((name) => difference(name, change.old[name], change.new[name])),
    h("div.row.last", problem, button("Accept change", accept, ".primary")));
}

function difference(name, ...values) {
  const [old, now] = values.map((value) => (typeof value === "string" ? value : jsonText(value, 2)).match(/\s+|[\p{L}\p{M}\p{N}]+|./gu) ?? []);
  const shared = (a, b) => (a.findIndex((word, at) => word !== b[at]) + 1 || a.length + 1) - 1;
  const head = shared(old, now), tail = shared(old.slice(head).reverse(), now.slice(head).reverse());
  if (head === old.length && head === now.length) return null;
  // In our own JSON, line breaks and indents are ours; in a description they are the server's.
  const style = typeof values[0] === "string" ? { lines: true } : { prose: true };
  const side = (title, tag, words) => {
    const piece = (element, from, to) => from < to && withText(element, words.slice(from, to).join(""), style);
    const end = words.length - tail;
    return h("div", h("p.end", `${capital(name)} ${title}`),
      h("pre.json", piece("span", 0, head), piece(tag, head, end), piece("span", end, words.length)));
  };
  return h("div.sides", side("as pinned", "del", old), side("now", "ins", now));
}
