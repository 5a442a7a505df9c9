// The inbox. Nothing in it moves by itself: new calls join at the end, and decided ones keep their room.

import { get, repeat } from "../api.js";
import { add, fill, h } from "../dom.js";
import { count } from "../format.js";
import { jsonBlock } from "../json.js";
import {
  action, alertLine, badge, button, dialog, empty, failure, heading, loading, named, none, pagedTable, runLink, tabs, time,
} from "../parts.js";
import { PAGE, refreshWaiting, waiting } from "../waiting.js";
import { aboutCall, approvalCard, decider, outcomeOf } from "./approval-card.js";

const TABS = { "": "Waiting", approved: "Approved", rejected: "Rejected", expired: "Expired" };

export default function approvalsPage({ query, signal }) {
  const status = Object.hasOwn(TABS, query.status) ? query.status : "";
  const bar = h("div.toolbar", tabs("Status", "approvals", "status", TABS, status));
  return [
    heading("Approvals", "Tool calls that wait for a person. What you approve is what runs, once."),
    bar,
    status ? decided(status, signal) : inbox(bar, signal),
  ];
}

function inbox(bar, signal) {
  const cards = new Map();
  const list = h("div.stack"), state = h("div", loading()), problem = alertLine();
  const live = h("span.live", { role: "status" }), news = h("p.unread", { role: "status" });
  const clear = button("Clear decided", () => (sweep(() => true), bar.querySelector("a").focus()), ".small.absent");
  const older = h("div.more", { hidden: true }, problem, button("Show older", action(problem, showOlder)));
  let cursor;

  function take(approvals) {
    const fresh = approvals.filter(({ id }) => !cards.has(id));
    for (const approval of fresh) cards.set(approval.id, approvalCard(approval, show));
    add(list, fresh.map(({ id }) => cards.get(id).element));
    if (fresh.length) fill(news, `${count(fresh.length, "more call")} to decide: ${fresh.at(-1).tool}`);
  }

  async function showOlder() {
    const page = await get("v1/approvals", { status: "pending", limit: PAGE, after: cursor }, signal);
    cursor = page.next;
    take(page.data);
    show();
  }

  function sweep(isDue) {
    for (const [id, card] of cards) {
      if (!card.isOpen() && isDue(card) && cards.delete(id)) card.element.remove();
    }
    show();
  }

  function show() {
    clear.classList.toggle("absent", [...cards.values()].every((card) => card.isOpen()));
    older.hidden = !cursor;
    state.hidden = cards.size > 0;
    if (!state.querySelector(".empty")) {
      fill(state, empty("approvals", "Nothing is waiting", "Calls that a policy holds for a person appear here by themselves."));
    }
  }

  function update() {
    const { page, error } = waiting, word = error ? "Reconnecting" : "Live";
    live.classList.toggle("lost", Boolean(error));
    if (live.textContent !== word) fill(live, word);
    if (error) return cards.size || state.querySelector(".notice") || fill(state, failure(error, refreshWaiting));
    // A call that is new to a full page may have pushed others off it unseen.
    if (!page.next || page.data.every(({ id }) => !cards.has(id))) cursor = page.next;
    take(page.data.toReversed());
    const listed = new Set(page.data.map(({ id }) => id)), reach = page.next ? page.data.at(-1).created_at : "";
    for (const [id, card] of cards) {
      if (card.isOpen() && !listed.has(id) && card.createdAt >= reach) card.refresh();
    }
    sweep((card) => document.hidden && !card.hasDraft());
  }

  add(bar, h("div.row", clear, live));
  waiting.addEventListener("change", update, { signal });
  refreshWaiting();
  repeat(1, signal, () => cards.forEach((card) => card.tick()));
  return [state, list, older, news];
}

function decided(status, signal) {
  const open = (each) => dialog(each.tool, h("p", outcomeOf(each)), aboutCall(each), jsonBlock(each.arguments));
  return pagedTable({
    label: `${TABS[status]} calls`,
    page: (after) => get("v1/approvals", { status, after, limit: PAGE }, signal),
    nothing: empty("approvals", `No ${status} calls`, "Decisions are listed for as long as their runs are kept."),
    columns: {
      Tool: (each) => button(each.tool, () => open(each), ".plain.id"),
      Tier: (each) => badge(each.tier),
      User: (each) => named(each.user),
      "Decided by": (each) => named(decider(each)),
      Reason: (each) => (each.decision_reason ? named(each.decision_reason) : none()),
      Run: (each) => runLink(each.run_id),
      Asked: (each) => time(each.created_at),
    },
  });
}
