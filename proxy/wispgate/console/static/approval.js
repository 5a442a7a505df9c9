// The page that a notice links to: one call, and its user's decision. The link's secret is the fragment.

import { address, parse } from "./api.js";
import { fill, h, svg } from "./dom.js";
import { count, duration } from "./format.js";
import { jsonBlock, jsonText } from "./json.js";
import { action, alertLine, badge, button, decisionButton, field } from "./parts.js";

const LONG = 1000;
const POLL_SECONDS = 5;
const TICK = "M5 12.5l4.5 4.5L19 7.5", CROSS = "M6.5 6.5l11 11m0-11l-11 11", BANG = "M12 5v9m0 4.5v.5";
const CLOCK = "M12 7v5l3 2m6-2a9 9 0 1 1-18 0 9 9 0 0 1 18 0";
const ENDINGS = {
  approved: { tone: ".good", shape: TICK, title: "Confirmed", words: "may run. Go back to your chat for the result." },
  rejected: { tone: ".bad", shape: CROSS, title: "Rejected", words: "will not run. You can go back to your chat." },
  expired: { shape: CLOCK, title: "Expired", words: "was not decided in time, so it did not run. Ask again in your chat." },
};

const main = document.querySelector("main");
// Chat apps may take the punctuation after a link for a part of it.
const secret = /^#(\w*)/.exec(location.hash)?.[1] ?? "";
/** While a call is on show: stops its timers. */
let stopWatching = null;

/** The call as it stands, after the decision if one is given. Null if the link is no good. */
async function ask(decision) {
  const options = { headers: { authorization: `Bearer ${secret}` }, credentials: "omit", cache: "no-store" };
  if (decision) Object.assign(options, { method: "POST", body: JSON.stringify(decision) });
  let response, answer;
  try {
    response = await fetch(address("approval/call"), options);
    answer = parse(await response.text());
  } catch {
    throw new Error("The gateway can't be reached. Check your connection, and try again.");
  }
  if (response.ok) return answer;
  if (response.status === 404) return null;
  throw new Error(answer.error?.message ?? `The gateway answered ${response.status}.`);
}

async function load() {
  try {
    const call = await ask();
    call?.status === "pending" ? showPending(call) : showClosed(call);
  } catch (error) {
    showMessage({ shape: BANG, title: "The call could not be loaded" }, h("p", error.message), button("Try again", load));
  }
}

/** The arguments are never clipped or folded, and the buttons come after their end. */
function showPending(call) {
  const size = jsonText(call.arguments).length, left = h("span"), problem = alertLine();
  const reason = h("input", { maxlength: 2000, autocomplete: "off" });
  const decide = action(problem, async ({ currentTarget }) => {
    const approve = currentTarget.classList.contains("primary");
    showClosed(await ask({ approve, reason: (!approve && reason.value.trim()) || null }), approve ? "approved" : "rejected");
  });
  document.title = "Confirm a call";
  fill(main,
    h("div.opening", h("h1", "Confirm this call?"), h("p.quiet", "The assistant wants to use a tool. It has not run yet.")),
    h("section.call", { "aria-labelledby": "tool" },
      h("div.row", h("h2", { id: "tool" }, call.tool), badge(call.tier)),
      h("p", call.reason),
      size > LONG && h("p.caution", h("strong", "These arguments are long. "), "Read to their end before you decide."),
      jsonBlock(call.arguments),
      h("small.quiet", h("span", `End of arguments · ${count(size, "character")}`), left)),
    field("If you reject it, tell the assistant why (optional)", reason),
    problem,
    h("div.choices", decisionButton("Reject", decide, ".danger"), decisionButton("Confirm", decide, ".primary")));
  watch(Date.now() + call.seconds_left * 1000, left);
}

/** Counts down, and notices when the call is decided elsewhere or expires. */
function watch(deadline, left) {
  const tick = () => {
    const seconds = Math.floor((deadline - Date.now()) / 1000);
    fill(left, seconds > 0 ? `${duration(seconds * 1000).replace(".0", "")} left` : "Expiring");
  };
  const poll = async () => {
    const call = document.hidden ? undefined : await ask().catch(() => undefined);
    if (stopWatching && call !== undefined && call?.status !== "pending") showClosed(call);
  };
  tick();
  const timers = [setInterval(tick, 1000), setInterval(poll, POLL_SECONDS * 1000)];
  stopWatching?.();
  stopWatching = () => timers.forEach(clearInterval);
}

function showClosed(call, wanted) {
  if (!call) {
    const advice = "Check that you have all of it. If you do, it has lapsed: ask again in your chat.";
    return showMessage({ shape: BANG, title: "This link does not work" }, h("p", advice));
  }
  const ending = ENDINGS[call.status], isOverruled = wanted && wanted !== call.status;
  showMessage(ending,
    h("p", h("code", call.tool), ` ${ending.words}`),
    isOverruled && h("p.caution", h("strong", "Your choice came too late. "), "The call was already settled."));
}

function showMessage({ tone = "", shape, title }, ...rest) {
  stopWatching?.();
  stopWatching = null;
  document.title = title;
  const heading = h("h1", { tabindex: -1 }, title);
  fill(main, svg(`svg.emblem${tone}`, { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: shape })), heading, rest);
  heading.focus();
}

// Opening another call's link in this tab changes only the fragment.
addEventListener("hashchange", () => location.reload());
load();
