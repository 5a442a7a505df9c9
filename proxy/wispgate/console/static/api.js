// The gateway's API, called as the operator who is signed in.

/** The gateway's root, under whatever path it is mounted. */
export const root = new URL("../../", import.meta.url);

/** As `GET /console/session` gives it. Fires `change` when the operator comes or goes. */
export const session = Object.assign(new EventTarget(), { operator: null, csrf: null, methods: [] });

let skew = 0;

/** By the gateway's clock, which sets the deadlines. The operator's may be wrong. */
export const now = () => Date.now() + skew;

function setClock(response) {
  const difference = Date.parse(response.headers.get("date")) - Date.now();
  // The header is coarse and takes time to come, so following it closely would make countdowns stutter.
  if (Math.abs(difference - skew) > 10_000) skew = difference;
}

export function address(path, query = {}) {
  const url = new URL(path, root);
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined && value !== "") url.searchParams.set(name, value);
  }
  return url;
}

export const get = (path, query, signal) => asOperator(address(path, query), { signal });
export const post = (path, body = {}) => asOperator(address(path), { method: "POST", body: JSON.stringify(body) });

export async function refreshSession(why) {
  const { operator, csrf, methods } = await send(address("console/session"));
  const hasChanged = operator?.name !== session.operator?.name;
  Object.assign(session, { operator, csrf, methods });
  if (hasChanged) session.dispatchEvent(new CustomEvent("change", { detail: why }));
}

export async function signIn(masterKey) {
  await send(address("console/session"), { method: "POST", body: JSON.stringify({ master_key: masterKey }) });
  await refreshSession();
  if (!session.operator) throw new Error("The key is right, but the browser did not keep the session's cookie.");
}

export async function signOut() {
  await asOperator(address("console/session"), { method: "DELETE" });
  await refreshSession();
}

async function asOperator(url, options) {
  const { csrf } = session;
  try {
    return await send(url, options);
  } catch (error) {
    if (error.status !== 401 && error.status !== 403) throw error;
    await refreshSession("expired");
    // Signing in again in another tab changes the token.
    if (session.operator && session.csrf !== csrf) return send(url, options);
    throw error;
  }
}

async function send(url, options = {}) {
  const headers = { "content-type": "application/json", "x-wispgate-csrf": session.csrf ?? "" };
  let response, text;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store" });
    setClock(response);
    text = await response.text();
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The gateway can't be reached.");
  }
  if (response.ok) return text ? parse(text) : null;
  const isOurs = response.headers.get("content-type")?.includes("json");
  const { message = `The gateway answered ${response.status}.`, param } = (isOurs && parse(text).error) || {};
  throw Object.assign(new Error(message), { status: response.status, param });
}

/** JSON, without rounding large whole numbers: an approver must see the id that the tool will get. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
  });
}

/** Runs `step` after each pause until the signal aborts or it returns false. It handles its own errors. */
export async function repeat(seconds, signal, step) {
  do await new Promise((wake) => setTimeout(wake, seconds * 1000));
  while (!signal.aborted && (await step()) !== false);
}
