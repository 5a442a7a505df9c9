// The approvals that wait, asked for once for both the navigation's count and the inbox.

import { get, repeat } from "./api.js";

export const PAGE = 50;
const SECONDS = 2;

/** Fires `change`. `page` is the newest of them, as `{data, next}`; `error` is why that may be stale. */
export const waiting = Object.assign(new EventTarget(), { page: null, error: null });

let asked = 0, answered = 0;

export async function refreshWaiting() {
  const turn = ++asked;
  const outcome = await get("v1/approvals", { status: "pending", limit: PAGE }, AbortSignal.timeout(15_000)).then(
    (page) => ({ page, error: null }),
    (error) => ({ error }),
  );
  if (turn < answered) return;
  answered = turn;
  Object.assign(waiting, outcome).dispatchEvent(new Event("change"));
}

export function watchWaiting(signal) {
  refreshWaiting();
  repeat(SECONDS, signal, refreshWaiting);
}
