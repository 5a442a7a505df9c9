// The task list, as the page's own back end has it.

import { fill, h } from "./dom.js";

const GROUPS = { today: "Today", "this week": "This week", someday: "Someday" };
let shown = null;

export const taskById = (id) => shown?.find((task) => task.id === id);

export function showTasks(tasks) {
  if (JSON.stringify(tasks) === JSON.stringify(shown)) return;
  const row = ({ id, title }) =>
    h(shown && !taskById(id) ? "li.fresh" : "li", h("span.number", id), " ", h("span.title", title));
  const groups = Object.entries(GROUPS).map(([due, heading]) => {
    const rows = tasks.filter((task) => task.due === due).map(row);
    return rows.length > 0 && [h("h3", heading), h("ul", rows)];
  });
  fill(document.getElementById("tasks"), tasks.length ? groups : h("p.empty", "Nothing to do."));
  fill(document.getElementById("task-count"), tasks.length);
  shown = tasks;
}
