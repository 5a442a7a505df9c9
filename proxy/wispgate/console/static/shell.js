// The frame around the pages, and the routing between them. A page is a module whose default export takes
// `{id, query, signal}` and gives its elements; the signal aborts when the page is left.

import { refreshSession, session, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import signInPage from "./pages/sign-in.js";
import { action, alertLine, brand, button, empty, failure, heading, link } from "./parts.js";
import { waiting, watchWaiting } from "./waiting.js";

const PAGES = {
  approvals: "Approvals",
  runs: "Runs",
  audit: "Audit log",
  keys: "Keys",
  usage: "Usage",
  tools: "Tools",
  playground: "Playground",
};

const main = h("main");
const tally = h("span.tally");
const links = Object.entries(PAGES).map(([name, title]) =>
  h("a", { href: link(name), "data-page": name }, icon(name), title, name === "approvals" && tally));

let signedIn = new AbortController(), onPage = new AbortController(), title = "";

function place() {
  const [, name, id, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)/);
  return { name: name || "approvals", id, query: Object.fromEntries(new URLSearchParams(search)) };
}

function start(why) {
  signedIn.abort();
  onPage.abort();
  signedIn = new AbortController();
  if (!session.operator) {
    document.title = "Sign in · Wispgate";
    fill(document.body, signInPage(why ?? place().query.error));
    return document.querySelector("input")?.focus();
  }
  const problem = alertLine();
  fill(document.body, h("div.shell",
    h("header.side",
      button("Skip to the page", () => main.querySelector("h1")?.focus(), ".skip"),
      brand(),
      h("nav", { "aria-label": "Pages" }, links),
      h("div.operator", h("bdi", session.operator.name), button("Sign out", action(problem, signOut), ".small"), problem)),
    fill(main)));
  watchWaiting(signedIn.signal);
  route();
}

async function route(event) {
  if (!session.operator) return start();
  const { name, id, query } = place();
  if (name === "sign-in") return location.replace(link("approvals"));
  onPage.abort();
  const { signal } = (onPage = new AbortController());
  for (const each of links) each.ariaCurrent = each.dataset.page === name ? "page" : null;
  title = Object.hasOwn(PAGES, name) ? PAGES[name] : "Not found";
  showTally();
  const page = await pageFor(name, id);
  if (signal.aborted) return;
  fill(main, page({ id, query, signal }));
  if (!event) return;
  scrollTo(0, 0);
  main.querySelector("h1").focus({ preventScroll: true });
}

async function pageFor(name, id) {
  if (!Object.hasOwn(PAGES, name)) {
    return () => [heading("Not found"), empty("runs", "There is no such page", "Choose one from the menu.")];
  }
  try {
    return (await import(`./pages/${name === "runs" && id ? "run" : name}.js`)).default;
  } catch {
    // A browser remembers a failed import until the next load.
    return () => [heading(title), failure(new Error("This page could not be loaded."), () => location.reload())];
  }
}

function showTally() {
  if (!session.operator) return;
  const { data = [], next } = waiting.page ?? {};
  const text = data.length ? `${data.length}${next ? "+" : ""}` : "";
  fill(tally, text && [text, h("span.unread", " waiting")]);
  document.title = `${text && `(${text}) `}${title} · Wispgate`;
}

try {
  await refreshSession();
  waiting.addEventListener("change", showTally);
  session.addEventListener("change", (event) => start(event.detail));
  addEventListener("hashchange", route);
  start();
} catch (error) {
  fill(document.body, h("main.door", h("h1", brand()), failure(error, () => location.reload())));
}
