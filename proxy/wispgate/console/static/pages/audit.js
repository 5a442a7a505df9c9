import { address, get, session } from "../api.js";
import { add, fill, h } from "../dom.js";
import { count, duration, money, shortId } from "../format.js";
import { jsonBlock, jsonText } from "../json.js";
import {
  button, dialog, empty, facts, field, filters, heading, keyLink, named, none, pagedTable, runLink, select, time,
} from "../parts.js";
import { verification } from "./audit-verification.js";

const FIELDS = { user: "User", function: "Tool", key_id: "Key id", run_id: "Run id" };
const TONES = {
  bad: /denied|failed|errored|rejected|refused|broken|_blocked|lost|damaged|abandoned|malformed/,
  warn: /confirmation_(requested|expired)|withheld|unknown|reported|reached/,
  good: /executed|accepted/,
};
const SUBJECTS = ["function", "model", "alias", "key", "connection", "path"];
const GIST = 120;

export default function auditPage({ query, signal }) {
  const list = h("div");
  const type = select({ name: "type", onchange: () => type.form.requestSubmit() }, [["", "Any"]]);
  const offer = (names) => add(type, names.map((name) => h("option", { selected: name === query.type }, name)));
  const form = filters("audit", show,
    field("Type", type),
    Object.entries(FIELDS).map(([name, label]) => field(label, h("input", { name, value: query[name] }))),
    h("button", "Filter"));

  function show(values) {
    const where = Object.fromEntries(["type", ...Object.keys(FIELDS)].map((name) => [name, values[name]]));
    fill(list, records(where, signal));
  }

  // What was typed is applied first, so the form, the table and the file agree.
  async function exportCsv() {
    const where = await form.apply();
    if (where) download("audit.csv", { ...where, format: "csv" });
  }

  if (query.type) offer([query.type]);
  // Without them the page still works, and the table says what is wrong.
  get("admin/names", {}, signal).then((names) => offer(names.record_types.filter((name) => name !== query.type)), () => {});
  show(query);
  return [
    heading("Audit log", "What was asked, decided and run, newest first, in a chain that shows any edit.",
      h("button", { type: "button", title: "The records that match the filters", onclick: exportCsv }, "Export CSV"),
      h("button", { type: "button", title: "Every record with its seal, to verify elsewhere", onclick: () => download("audit.jsonl") },
        "Export sealed log")),
    verification(signal),
    form,
    list,
  ];
}

/** The address is made at the click, so that the CSRF token is fresh and can't be copied with the link. */
const download = (name, query) =>
  h("a", { download: name, href: address("admin/audit/export", { ...query, csrf: session.csrf }) }).click();

const records = (where, signal) =>
  pagedTable({
    label: "Audit records",
    page: (after) => get("admin/audit", { ...where, after, order: "desc", limit: 50 }, signal),
    nothing: Object.values(where).some(Boolean)
      ? empty("audit", "No record matches", "Filters take whole values, and letter case counts. Archives are not searched.")
      : empty("audit", "Nothing is recorded yet", "Model calls, tool calls, approvals and changes to keys will be listed here."),
    columns: {
      Record: opener,
      About: (record) => h("bdi.id", shortId(textIn(record, ...SUBJECTS) ?? "")),
      Detail: (record) => h("bdi.gist", gistOf(record)),
      User: userOf,
      Run: (record) => runOf(record) ?? none(),
      Time: timeOf,
    },
  });

// A record that was tampered with may hold anything, and that is when this page is needed most.
const textIn = (record, ...names) => names.map((name) => record[name]).find((value) => typeof value === "string");
const keyOf = (record) => keyLink(textIn(record, "key_id"));
const runOf = (record) => textIn(record, "run_id") && runLink(record.run_id);
const timeOf = (record) => time(textIn(record, "timestamp"));
const userOf = (record) => (textIn(record, "user") ? named(record.user) : none(record.erased_by ? "erased" : keyOf(record)));

function opener(record) {
  const type = textIn(record, "type") ?? "damaged", tone = Object.keys(TONES).find((each) => TONES[each].test(type));
  const open = () => dialog(`Record ${record.id}`, facts({ Time: timeOf(record), Key: keyOf(record), Run: runOf(record) }), jsonBlock(record));
  return button(type, open, tone ? `.plain.dot.${tone}` : ".plain.dot");
}

function gistOf(record) {
  const { usage, cost, duration_ms: ms, error, reason, result, args } = record;
  const by = textIn(record, "decided_by_user", "decided_by");
  const said = error ?? reason ?? result ?? args;
  const parts = Number.isFinite(usage?.total_tokens) && !error
    ? [count(usage.total_tokens, "token"), Number.isFinite(cost) && money(cost), Number.isFinite(ms) && duration(ms)]
    : [by && `by ${by}`, typeof said === "string" ? said : jsonText(said)];
  const text = parts.filter(Boolean).join(" · ");
  return text.length > GIST ? `${text.slice(0, GIST).replace(/[\ud800-\udbff]$/, "")}…` : text;
}
