// MCP servers' state, and their new and changed definitions, each shown whole with the change marked.

import { post } from "../api.js";
import { h, withText } from "../dom.js";
import { capital, count } from "../format.js";
import { jsonText } from "../json.js";
import { action, alertLine, badge, decisionButton, named } from "../parts.js";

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

/** A definition that the server serves now, which can be accepted. */
export function changeCard(server, change, onDecided) {
  const isNew = !change.old;
  return h("article.card.stack.change", { "aria-label": `${isNew ? "New tool" : "Change to"} ${change.name}` },
    h("div",
      h("div.row", h("h2.id", change.name), badge(isNew ? "new" : "changed", "warn")),
      h("p.quiet", `Models obey what a tool says of itself, so this ${isNew ? "tool" : "version"} is withheld until you accept it.`)),
    consequences(change).map((text) => h("div.notice.warn", h("p", text))),
    differences(change, "now"),
    decision(server, change, "accept", isNew ? "Accept tool" : "Accept change", onDecided));
}

/** A definition that the server no longer serves, which can only be dismissed. */
export function outdatedCard(server, change, onDecided) {
  return h("article.card.stack", { "aria-label": `Outdated version of ${change.name}` },
    h("div",
      h("div.row", h("h2.id", change.name), badge("no longer served")),
      h("p.quiet", "This version was never accepted. If the server serves it again, it is withheld again.")),
    differences(change, "as it was served"),
    decision(server, change, "dismiss", "Dismiss", onDecided));
}

function decision(server, change, verb, label, onDecided) {
  const problem = alertLine();
  const decide = action(problem, async () => {
    let answer;
    try {
      answer = await post(`admin/mcp/${encodeURIComponent(server.name)}/${verb}`, { hashes: [change.hash] });
    } catch (error) {
      if (error.status !== 409) throw error;
      return onDecided(error.message, { failed: true });
    }
    if (!answer[`${verb}ed`].length) return onDecided(`This version of ${change.name} had already been decided.`, { failed: true });
    await onDecided(`${capital(verb)}ed ${change.old ? "the change to" : "the new tool"} ${change.name}`);
  });
  return h("div.row.last", problem, decisionButton(label, decide, verb === "accept" ? ".primary" : ""));
}

/** Says in words how accepting changes what the gate does with the tool. */
function consequences({ old, old_tier, new_tier, old_labels, new_labels }) {
  if (!old) return [`Its tier will be ${new_tier}.`];
  const [before, after] = [old_labels, new_labels].map((labels) => labels.join(", ") || "none");
  return [
    old_tier !== new_tier && `Its tier changes from ${old_tier} to ${new_tier}.`,
    before !== after && `Its flow labels change from ${before} to ${after}.`,
  ].filter(Boolean);
}

const differences = (change, when) =>
  Object.keys(change.new).map((name) => difference(name, when, change.old?.[name], change.new[name]));

function difference(name, when, ...values) {
  const [old, now] = values.map((value) => (value === undefined ? "" : typeof value === "string" ? value : jsonText(value, 2)).match(/\s+|[\p{L}\p{M}\p{N}]+|./gu) ?? []);
  const shared = (a, b) => (a.findIndex((word, at) => word !== b[at]) + 1 || a.length + 1) - 1;
  const head = shared(old, now), tail = shared(old.slice(head).reverse(), now.slice(head).reverse());
  if (head === old.length && head === now.length) return null;
  // In our own JSON, line breaks and indents are ours; in a description they are the server's.
  const style = typeof values[1] === "string" ? { lines: true } : { prose: true };
  const side = (title, tag, words) => {
    const piece = (element, from, to) => from < to && withText(element, words.slice(from, to).join(""), style);
    const end = words.length - tail;
    return h("div", h("p.end", `${capital(name)} ${title}`),
      h("pre.json", piece("span", 0, head), piece(tag, head, end), piece("span", end, words.length)));
  };
  return h("div.sides", values[0] !== undefined && side("as pinned", "del", old), side(when, "ins", now));
}
