// Every tool by its tier. MCP servers are asked afresh and may be slow, so their tools join the rest when they come.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { capital, count } from "../format.js";
import { jsonBlock } from "../json.js";
import { alertLine, badge, button, dialog, empty, facts, heading, loaded, named, none, prose, table } from "../parts.js";
import { changeCard, outdatedCard, serverCard } from "./mcp-servers.js";

const TIERS = {
  destructive: "Deletes, pays or does what can't be undone",
  write: "Changes something",
  read: "Changes nothing",
};
const SOURCES = { config: "Config", built_in: "Built in" };

export default function toolsPage({ signal }) {
  const search = h("input", { type: "search", "aria-label": "Find a tool", placeholder: "Find a tool", oninput: show });
  const tiers = h("div.stack"), news = h("p.unread", { role: "status" }), refusal = alertLine();
  let own, served = [];

  function show() {
    if (!own) return;
    const text = search.value.trim().toLowerCase();
    const found = [...served, ...own].filter((tool) => `${tool.name} ${tool.description} ${tool.from}`.toLowerCase().includes(text));
    fill(tiers, found.length
      ? Object.keys(TIERS).map((tier) => tierSheet(tier, found.filter((tool) => tool.tier === tier)))
      : empty("tools", "No tool matches", "Names, descriptions and sources are searched."));
  }

  // The quick answer leaves out servers that are slow, so that one of them doesn't hide the rest.
  let latest = 0;
  const servers = loaded(async () => {
    const request = ++latest;
    const { data } = await get("admin/mcp", { quick: true }, signal);
    if (data.some((server) => server.state === "connecting")) {
      get("admin/mcp", {}, signal).then(
        (whole) => request === latest && fill(servers, cards(whole.data)),
        (error) => fill(refusal, error.message));
    }
    return cards(data);
  });

  function cards(data) {
    served = data.flatMap((server) => server.tools.map((tool) => ({ ...tool, from: `MCP: ${server.name}` })));
    show();
    return data.length > 0 && [
      h("div.servers", data.map(serverCard)),
      refusal,
      data.flatMap((server) => server.changes.map((change) => changeCard(server, change, onDecided))),
      data.flatMap((server) => server.outdated.map((change) => outdatedCard(server, change, onDecided))),
    ];
  }

  async function onDecided(message, { failed = false } = {}) {
    fill(refusal);
    await servers.reload();
    fill(failed ? refusal : news, message);
    if (failed) refusal.scrollIntoView({ block: "nearest" });
    top.querySelector("h1").focus({ preventScroll: true });
  }

  const others = loaded(async () => {
    const { data } = await get("admin/tools", {}, signal);
    own = data.map((tool) => ({ ...tool, from: SOURCES[tool.source] ?? `Agent: ${tool.agent}` }));
    show();
    return tiers;
  });
  const top = heading("Tools", "What models can be granted. A key's policy decides, by tier or by rule, which calls wait.", search);
  return [top, servers, others, news];
}

const tierSheet = (tier, tools) =>
  tools.length > 0 && h("section.sheet.tier",
    h("header", h("h2", badge(capital(tier), tier)), none(`${TIERS[tier]} · ${count(tools.length, "tool")}`)),
    table(`${capital(tier)} tools`, {
      Tool: (tool) => button(tool.name, () => open(tool), ".plain.id"),
      Description: (tool) => h("bdi.gist", tool.description.slice(0, 300).replace(/\s*\n\s*/g, " ")),
      Labels: (tool) => tool.labels.length > 0 && labelsOf(tool),
      Source: (tool) => named(tool.from),
    }, tools));

const labelsOf = (tool) => h("div.chips", tool.labels.map((label) => badge(label)));

const open = (tool) =>
  dialog(tool.name,
    facts({ Tier: badge(tool.tier), Source: named(tool.from), Labels: tool.labels.length > 0 && labelsOf(tool) }),
    prose(tool.description),
    h("div", h("p.end", "Parameters"), jsonBlock(tool.parameters)));
