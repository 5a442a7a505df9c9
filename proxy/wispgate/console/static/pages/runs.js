import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { badge, empty, heading, named, none, pagedTable, runLink, tabs, time } from "../parts.js";

const TABS = {
  "": "All", running: "Running", waiting: "Waiting", completed: "Completed", failed: "Failed", cancelled: "Cancelled",
};
const NAMED_TOOLS = 2;

export default function runsPage({ query, signal }) {
  const status = Object.hasOwn(TABS, query.status) ? query.status : "";
  return [
    heading("Runs", "Requests in which the gateway may run tools, newest first."),
    h("div.toolbar", tabs("Status", "runs", "status", TABS, status)),
    pagedTable({
      label: "Runs",
      page: (after) => get("v1/runs", { status, after, limit: 25 }, signal),
      nothing: empty("runs", `No ${status && `${status} `}runs`, "A request becomes a run when its key has server tools, or it names an agent."),
      columns: {
        Run: (run) => runLink(run.id),
        Status: (run) => badge(run.status),
        User: (run) => named(run.user),
        Model: (run) => named(run.model),
        Tools: toolsOf,
        "Tokens#": (run) => number(run.usage.total_tokens),
        "Took#": (run) => duration(run.duration_ms),
        Began: (run) => time(run.created_at),
      },
    }),
  ];
}

function toolsOf(run) {
  const names = [...new Set(run.tool_calls.map(({ name }) => name))];
  const others = names.length - NAMED_TOOLS;
  if (!names.length) return none();
  return h("div.chips", names.slice(0, NAMED_TOOLS).map((name) => h("bdi.chip", name)), others > 0 && none(`+${others}`));
}
