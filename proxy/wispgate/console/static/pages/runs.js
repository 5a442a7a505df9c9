import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { badge, empty, firstOf, heading, named, pagedTable, runLink, tabs, time } from "../parts.js";

const TABS = {
  "": "All", running: "Running", waiting: "Waiting", completed: "Completed", failed: "Failed", cancelled: "Cancelled",
};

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
        Tools: (run) => firstOf([...new Set(run.tool_calls.map(({ name }) => name))]),
        "Tokens#": (run) => number(run.usage.total_tokens),
        "Took#": (run) => duration(run.duration_ms),
        Began: (run) => time(run.created_at),
      },
    }),
  ];
}
