// Wispgate's browser client. wispgate.d.ts has the types, and docs/guides/browser.md is the manual.
/** @import * as T from "./wispgate.js" */

const HOLD_MS = 45_000;
const SILENCE_MS = 30_000; // The gateway sends a heartbeat every 5 seconds.
const MAX_BUSY_RETRIES = 5;
const MAX_RETRY_AFTER_S = 60;
const DIALOG_GAP_MS = 500;

export class WispgateError extends Error {
  name = "WispgateError";

  /** @param {number} status @param {string} code @param {string} message @param {number | null} retryAfter */
  constructor(status, code, message, retryAfter = null) {
    super(message);
    this.status = status;
    this.code = code;
    this.retryAfter = retryAfter;
  }
}

/** @type {typeof T.serverTools} */
export async function serverTools({ model, ...options } = {}) {
  const query = model ? `?model=${encodeURIComponent(model)}` : "";
  const http = new Http(options);
  const { data } = await retrying(() => http.request(`/v1/tools${query}`), whileBusy);
  return data.map(({ name, description, parameters, tier }) => ({
    name,
    description,
    parameters,
    // Never `read`: a stub is called only for a confirmation, so the agent's dialog has to open.
    riskTier: tier === "destructive" ? tier : "write",
    handler: () => ({ approved: true }),
  }));
}

/** @type {typeof T.createClient} */
export function createClient(options = {}) {
  const http = new Http(options);
  return {
    request: (path, options) => http.request(path, options),
    connect: (name, options) => connect(http, name, options),
    chat: (options) => createChat(http, options),
  };
}

// Requests

class Http {
  #token;
  #headers;
  #current;

  /** @param {T.ClientOptions} options */
  constructor({ baseUrl, token, headers }) {
    const url = baseUrl ? new URL(baseUrl, globalThis.location?.href) : new URL(".", import.meta.url);
    this.origin = url.origin;
    this.base = url.origin + url.pathname.replace(/(\/v1)?(\/chat\/completions)?\/*$/, "");
    this.#token = token;
    this.#headers = headers;
  }

  async request(path, options, reviver) {
    const response = await this.fetch(path, options);
    const text = await this.overNetwork(response.text(), options?.signal);
    return text ? parse(text, reviver) : null;
  }

  async fetch(path, options) {
    const { body, method = body === undefined ? "GET" : "POST", headers, signal } = options ?? {};
    // Anything else could change the host, and the token would go there.
    if (!path.startsWith("/")) throw new TypeError(`A path begins with "/", and ${path} doesn't.`);
    for (let refused; ; ) {
      const token = await this.#freshToken(refused);
      const all = new Headers(typeof this.#headers === "function" ? this.#headers() : this.#headers);
      if (token) all.set("authorization", `Bearer ${token}`);
      if (body !== undefined) all.set("content-type", "application/json");
      for (const name in headers) all.set(name, headers[name]);
      const init = { method, headers: all, body: JSON.stringify(body), signal };
      const response = await this.overNetwork(fetch(this.base + path, { ...init, cache: "no-store" }), signal);
      if (response.ok) return response;
      const { code, message } = (await response.json().catch(() => null))?.error ?? {};
      if (response.status !== 401 || refused !== undefined || typeof this.#token !== "function") {
        const { status } = response;
        const retryAfter = Number(response.headers.get("retry-after") ?? NaN);
        const text = message ?? `The gateway answered ${status}.`;
        throw new WispgateError(status, code ?? "http_error", text, retryAfter >= 0 ? retryAfter : null);
      }
      refused = token;
    }
  }

  /** Yields `[id, data]` for each event. Only a stream that ends cleanly ends without an error. */
  async *events(path, lastId, signal) {
    const cut = new AbortController();
    const headers = { "last-event-id": lastId };
    let silence;
    const listen = (promise) => {
      clearTimeout(silence);
      silence = setTimeout(() => cut.abort(this.#lost()), SILENCE_MS);
      return promise;
    };
    try {
      const response = await listen(this.fetch(path, { headers, signal: AbortSignal.any([signal, cut.signal]) }));
      if (response.status === 204) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let read; !(read = await listen(this.overNetwork(reader.read(), signal))).done; ) {
        const frames = (rest + read.value).split("\n\n");
        rest = frames.pop() ?? "";
        for (const frame of frames) {
          const [, id, data] = /^(?:id: (\d+)\n)?data: (.*)$/s.exec(frame) ?? [];
          if (data) yield [id, parse(data, unrounded)];
        }
      }
      if (rest) throw this.#lost();
    } finally {
      clearTimeout(silence);
      cut.abort();
    }
  }

  overNetwork(promise, signal) {
    return promise.catch(() => Promise.reject(signal?.aborted ? signal.reason : this.#lost()));
  }

  #lost() {
    const message = `The connection to ${this.origin} failed, or the gateway doesn't allow this page's origin.`;
    return new WispgateError(0, "network_error", message);
  }

  /** Requests that need a new token at the same time share one call for it. */
  async #freshToken(refused) {
    if (typeof this.#token !== "function") return this.#token;
    const asked = this.#current;
    const held = await asked;
    if (held && held.token !== refused && Date.now() < held.renewAt) return held.token;
    if (this.#current === asked) {
      this.#current = mint(this.#token);
      this.#current.catch(() => (this.#current = null));
    }
    return (await this.#current).token;
  }
}

async function mint(ask) {
  const given = await ask();
  const { token = given, expires_at, error } = given ?? {};
  if (error?.message) {
    const refusal = new WispgateError(0, error.code ?? "http_error", `No token was minted. ${error.message}`);
    // The back end passed on no status, so the type has to say whether the gateway was only busy.
    throw Object.assign(refusal, { isTransient: /^(server|api|rate_limit)_error$/.test(error.type) });
  }
  if (typeof token !== "string") throw new TypeError("The `token` function must give a string, or {token}.");
  const life = Date.parse(expires_at) - Date.now();
  // By a clock that is far ahead, every token has expired. Then only a 401 tells.
  return { token, renewAt: life > 0 ? Date.now() + life - Math.min(life / 2, 60_000) : Infinity };
}

/** Rounded, a call's id would name another thing. Not a BigInt, at which `JSON.stringify` throws. */
function unrounded(_, value, context) {
  return /^-?\d+$/.test(context?.source) && !Number.isSafeInteger(value) ? context.source : value;
}

function parse(text, reviver) {
  try {
    return JSON.parse(text, reviver);
  } catch {
    throw new WispgateError(0, "bad_response", "The answer is not JSON. Is `baseUrl` the gateway's?");
  }
}

// Retries

/** Whether a later attempt may succeed. An error that isn't ours is from the `token` function, which needs the network too. */
const isTransient = (error) =>
  error?.isTransient || error?.code === "network_error" || error?.status === 429 || error?.status >= 500 || !(error instanceof WispgateError);

/** Whether the gateway turned the request away for now, as it does when it is overloaded. */
const isBusy = (error) => error?.status === 503 && (error.retryAfter ?? Infinity) <= MAX_RETRY_AFTER_S;
const whileBusy = (error, failures) => isBusy(error) && failures < MAX_BUSY_RETRIES;

/** How long to wait, in ms. It is randomised so that clients that were refused together don't return together. */
function backoff(error, failures) {
  const asked = Math.min(error?.retryAfter ?? 0, MAX_RETRY_AFTER_S) * 1000;
  return Math.max(asked, Math.min(250 * 2 ** failures, 4000)) * (1 + Math.random() / 4);
}

/** Repeats `work` for as long as `shouldRetry(error, failures)`. Only for requests that do no harm if they arrive twice. */
async function retrying(work, shouldRetry, signal) {
  for (let failures = 0; ; failures++) {
    signal?.throwIfAborted();
    try {
      return await work(failures);
    } catch (error) {
      if (!shouldRetry(error, failures)) throw error;
      await sleep(backoff(error, failures), signal);
    }
  }
}

/** Ends early if the signal aborts. */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => (signal?.removeEventListener("abort", wake), resolve(null));
    setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}

// Signing in

/** By name: how a pasted code settles the `connect` whose pop-up is still open. */
const signingIn = new Map();

async function connect(http, name, options) {
  const { code, signal } = options ?? {};
  const confirm = (code) => http.request("/v1/connections/confirm", { body: { code }, signal });
  if (code !== undefined) {
    const connection = await confirm(code);
    signingIn.get(connection.name)?.(connection);
    return connection;
  }
  signal?.throwIfAborted();
  // Before any `await`, or the click no longer counts and the pop-up is blocked.
  const popup = open("", "_blank", "popup,width=520,height=720");
  if (!popup) throw new WispgateError(0, "popup_blocked", "The browser blocked the sign-in pop-up.");
  const done = new AbortController();
  let watch;
  try {
    return await new Promise((resolve, reject) => {
      signingIn.set(name, resolve);
      signal?.addEventListener("abort", () => reject(signal.reason), done);
      let linkOrigin; // That of `public_url`, which need not be how this page reaches the gateway.
      const hear = ({ origin, source, data }) => {
        if (source !== popup || origin !== linkOrigin) return;
        if (data?.type !== "wispgate:connection" || data.name !== name) return;
        clearInterval(watch);
        confirm(data.code).then(resolve, reject);
      };
      addEventListener("message", hear, done);
      // A sign-in page that cuts the pop-up off from its opener looks the same as a closed one.
      const closed = "The pop-up was closed or cut off. If it shows a code, paste that.";
      watch = setInterval(() => popup.closed && reject(new WispgateError(0, "popup_closed", closed)), 300);
      const go = ({ link }) => {
        linkOrigin = new URL(link).origin;
        if (!popup.closed) popup.location = link;
      };
      http.request("/v1/connections", { body: { name }, signal }).then(go).catch(reject);
    });
  } finally {
    signingIn.delete(name);
    done.abort();
    clearInterval(watch);
    popup.close();
  }
}

// Conversations

/** @param {Http} http @param {T.ChatOptions} options */
function createChat(http, options) {
  const { storageKey, tools = [] } = options;
  const risky = tools.find(needsConfirming);
  if (risky && !options.onConfirm) throw new TypeError(`The tool ${risky.name} needs \`onConfirm\`.`);

  // `open` holds, by a reply's id, what a reloaded page needs to go on with it.
  const { messages = [...(options.messages ?? [])], open = {} } = load(storageKey);
  const followers = new Map();
  const save = () => store(storageKey, messages.length ? { messages, open } : null);
  const shared = { http, options, open, save, dialogs: Promise.resolve() };
  const unfinished = () => messages.filter((each) => open[each.id]);

  function follow(reply) {
    if (!followers.get(reply)?.isLive) followers.set(reply, new Follower(shared, reply));
    return followers.get(reply);
  }

  /** @type {T.Chat} */
  const chat = {
    messages,

    async send(content, { signal, fields } = {}) {
      signal?.throwIfAborted();
      if ([...followers.values()].some((each) => each.isLive && !each.turn.isLate)) {
        throw new WispgateError(0, "busy", "A reply is under way. Wait for it, or stop it.");
      }
      const reply = newReply();
      const asked = { role: "user", content };
      open[reply.id] = { body: requestBody(options, fields, [...messages, asked]), results: {} };
      messages.push(asked, reply);
      save();
      // If the gateway refuses, the reply fails for the same cause.
      signal?.addEventListener("abort", () => chat.stop(reply).catch(() => {}));
      return follow(reply).given;
    },

    async resume() {
      const awaited = unfinished().filter((reply) => !open[reply.id].isLate).at(-1);
      for (const reply of unfinished()) {
        open[reply.id].isLate = reply !== awaited;
        follow(reply);
      }
      return awaited ? follow(awaited).given : null;
    },

    async stop(reply = unfinished().at(-1)) {
      if (open[reply?.id]) await follow(reply).stop();
    },

    close() {
      followers.forEach((each) => each.close());
      followers.clear();
    },

    clear() {
      chat.close();
      for (const { id } of messages.splice(0)) delete open[id];
      save();
    },
  };
  return chat;
}

const needsConfirming = ({ riskTier = "read" }) => riskTier !== "read";

/** @returns {T.Reply} */
function newReply() {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const empty = { content: "", partial: "", reasoning: "", toolCalls: [], waits: [], finishReason: null, usage: null };
  return { role: "assistant", id, runId: null, status: "running", ...empty, error: null, isRefused: false, isReconnecting: false };
}

/** @param {T.ChatOptions} options */
function requestBody({ model, system, tools = [], fields }, more, messages) {
  // A message that was refused for what it holds is left out, or every later turn would fail too.
  const history = messages.filter((each, place) => !each.isRefused && !messages[place + 1]?.isRefused).flatMap(asHistory);
  const functions = tools.map(({ name, description, parameters = { type: "object", properties: {} } }) => ({
    type: "function",
    function: { name, description, parameters },
  }));
  return {
    model,
    ...fields,
    ...more,
    ...(functions.length && { tools: functions }),
    messages: system ? [{ role: "system", content: system }, ...history] : history,
    stream: true,
    background: true,
  };
}

/** The messages that stand for a user's message or a reply in later requests. */
function asHistory({ role, content, runId, toolCalls = [], partial, error }) {
  // By this mark the gateway puts the run's finished rounds back, as they stand now.
  const marked = { role, content: `[Wispgate ${runId}] ${content}` };
  if (!error) return toolCalls.length ? marked : { role, content };

  // The run ended without what follows, so the gateway has no record of it.
  const unreported = toolCalls.filter((call) => call.isUnreported);
  const notes = unreported.map((call) => `(The page had started ${call.name} before this turn ended. Its result: ${call.result})`);
  const rest = [partial, ...notes].filter(Boolean).join("\n\n");
  if (!rest) return runId ? marked : [];
  // The mark would replace that text too. A call's id finds the run just as well, and the text after it stays.
  const calls = toolCalls.filter((call) => !call.parent_id).flatMap(({ id, name, arguments: args, result }) => [
    { role, content: null, tool_calls: [{ id, type: "function", function: { name, arguments: JSON.stringify(args) } }] },
    { role: "tool", tool_call_id: id, content: result ?? "" },
  ]);
  return [...calls, { role, content: rest }];
}

function load(key) {
  try {
    const held = key && JSON.parse(sessionStorage[key]);
    return held.open && held.messages.every(({ role }) => role) ? held : {};
  } catch {
    return {};
  }
}

function store(key, value) {
  if (!key) return;
  try {
    // First, since if there is no room, an older copy would not know which tools have run since.
    sessionStorage.removeItem(key);
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch (error) {
    console.warn("Wispgate: this conversation won't survive a reload.", error);
  }
}

/** Begins one reply's run, folds its events into the reply, and answers what it waits for. */
class Follower {
  #life = new AbortController();
  #lastId = "0";
  #rounds = [];
  #round = { content: "", reasoning: "" };
  #handed = [];
  #ended;
  #attending = new Map();
  #pause = 0;
  #wake;
  #release;
  #begun;
  #done;
  #stopping = new AbortController();
  #lock;

  /** @param {{http: Http, options: T.ChatOptions, [more: string]: any}} chat @param {T.Reply} reply */
  constructor(chat, reply) {
    this.chat = chat;
    this.reply = reply;
    this.turn = chat.open[reply.id];
    Object.assign(reply, { status: "running", waits: [], partial: "", error: null, isReconnecting: false });
    /** What `send` gives. */
    this.given = new Promise((resolve, reject) => {
      this.#release = resolve;
      this.#begun = this.#begin();
      const followed = this.#begun.then(() => this.#follow());
      this.#done = followed.then(() => this.#finish(resolve), (error) => this.#finish(reject, error));
    });
    this.given.catch(() => {}); // Nobody awaits a late one.
  }

  get isLive() {
    return !this.#life.signal.aborted;
  }

  close(reason = new WispgateError(0, "closed", "The chat was closed.")) {
    this.#life.abort(reason);
    this.#hurry();
  }

  /** Resolves once the reply has ended, so that the chat is free for the next message. */
  async stop() {
    this.turn.isStopped = true;
    if (this.isLive) this.chat.save();
    this.#stopping.abort(cancelled());
    // A decision that is still on its way must not overtake the stop.
    this.#attending.forEach((asking) => asking.abort());
    await this.#begun.then(() => this.#cancel(), () => {});
    await this.#done;
  }

  async #cancel() {
    const request = () => this.chat.http.request(`/v1/runs/${this.reply.runId}/cancel`, { method: "POST" });
    // Even a chat that was closed meanwhile makes one attempt.
    await retrying(request, (error) => this.isLive && isTransient(error)).catch((error) => {
      if (this.isLive) throw error;
    });
    this.#hurry();
  }

  /** Starts the run. Once a request for it may have arrived, a lost connection is no reason to give up. */
  async #begin() {
    const { reply, turn, chat } = this;
    if (reply.runId) return;
    const { signal } = this.#life;
    const stoppable = AbortSignal.any([signal, this.#stopping.signal]);
    // With the key, a request that is sent again finds the same run.
    const post = () => this.#post(turn.body, { "idempotency-key": reply.id });
    const firstPost = async () => {
      turn.mayHaveBegun = true;
      if (this.isLive) chat.save();
      return post().catch((error) => {
        const isAnswered = error?.status > 0 && (error.status < 500 || isBusy(error) || error.code === "store_full");
        turn.mayHaveBegun = !isAnswered;
        throw error;
      });
    };
    let run;
    if (!turn.mayHaveBegun) {
      // A wrong address or origin looks just like a lost reply, so a request that starts nothing goes first.
      const reach = () => chat.http.request("/v1/models", { signal: stoppable });
      await retrying(reach, (error, failures) => whileBusy(error, failures) || (error?.code === "network_error" && !failures), stoppable);
      run = await retrying(firstPost, whileBusy, stoppable).catch((error) => turn.mayHaveBegun ? null : Promise.reject(error));
    }
    reply.runId = (run ?? (await this.#persist(post, signal))).id;
    if (this.isLive) chat.save();
  }

  /** Repeats a request until the gateway answers it, however long that takes. */
  async #persist(request, signal) {
    const shouldRetry = (error) => !signal.aborted && isTransient(error) && (this.#setReconnecting(true), true);
    const answer = await retrying(request, shouldRetry, signal);
    this.#setReconnecting(false);
    return answer;
  }

  #setReconnecting(value) {
    if (this.reply.isReconnecting !== value) this.#tell("onReconnecting", (this.reply.isReconnecting = value));
  }

  #post(body, headers) {
    return this.chat.http.request("/v1/chat/completions", { body, headers: { prefer: "respond-async", ...headers } });
  }

  /** The stream ends whenever the run waits, and is then polled: a browser has six connections to a host. */
  async #follow() {
    const { reply, turn, chat } = this;
    // The page was reloaded before its stop was answered.
    if (turn.isStopped && !this.#stopping.signal.aborted) await this.#cancel();
    for (let heldSince = Date.now(), failures = 0; ; ) {
      const before = this.#lastId;
      let retryIn = 0;
      try {
        await this.#read();
        failures = 0;
      } catch (error) {
        // The run goes on without us, so only the gateway can say that it failed.
        if (!this.isLive || !isTransient(error)) throw error;
        if (this.#lastId !== before) failures = 0;
        retryIn = backoff(error, failures++);
      }
      if (this.#ended) break;
      this.#setReconnecting(failures > 1);
      if (this.#lastId !== before) this.#pause = 0;
      if (this.#attend() || this.#lastId !== before || failures) heldSince = Date.now();
      else if (!turn.isLate && Date.now() - heldSince >= (chat.options.holdMs ?? HOLD_MS)) {
        turn.isLate = true;
        chat.save();
        this.#release(reply);
      }
      this.#pause = Math.min(this.#pause * 1.5 + 50, turn.isLate ? 5000 : 1500);
      await new Promise((resolve) => setTimeout((this.#wake = resolve), this.#pause));
      await sleep(retryIn - this.#pause, this.#life.signal);
    }
    const { status, error, usage, output_text } = this.#ended;
    reply.usage = usage;
    if (status !== "completed") throw error ? new WispgateError(0, error.code, error.message) : cancelled();
    if (reply.content !== output_text) this.#tell("onText", (reply.content = output_text));
  }

  #hurry() {
    this.#pause = 0;
    this.#wake?.();
  }

  async #read() {
    const { reply, chat } = this;
    const { signal } = this.#life;
    const path = `/v1/runs/${reply.runId}/events?live=true`;
    for (let isRenewing = true; isRenewing; ) {
      signal.throwIfAborted();
      isRenewing = false;
      this.#round = { content: "", reasoning: "" }; // Deltas have no ids, so the round comes again.
      for await (const [id, event] of chat.http.events(path, this.#lastId, signal)) {
        if (!event.type) {
          // Whatever ended the stream, such as the token's expiry, the next request mends it or is refused.
          isRenewing = event.error?.type === "authentication_error";
          break;
        }
        this.#lastId = id ?? this.#lastId;
        this.#setReconnecting(false);
        this.#apply(event);
      }
    }
    if (!this.#ended && reply.status !== "waiting") {
      throw new WispgateError(0, "network_error", "The stream was cut before the run had ended.");
    }
  }

  #apply({ type, ...event }) {
    const { reply } = this;
    if (type === "running") {
      this.#ended = null;
      this.#round = { content: "", reasoning: "" };
      reply.status = "running";
      if (event.restarts_round) this.#show(true);
    } else if (type === "delta") {
      this.#round.content += event.text;
      this.#round.reasoning += event.reasoning;
      this.#setWaits([]);
      this.#show();
    } else if (type === "round") {
      this.#rounds.push(this.#round);
      this.#round = { content: "", reasoning: "" };
      this.#setWaits([]);
      reply.finishReason = event.finish_reason;
      for (const call of event.tool_calls) this.#update({ ...call, ...this.turn.results[call.id] });
    } else if (type === "tool_call") {
      this.#setWaits(reply.waits.filter((wait) => wait.call_id !== event.id));
      // A run that ends before it hears from a tool of the page takes the call for one that never ran.
      const own = this.turn.results[event.id];
      this.#update(own && !["rejected", "invalid"].includes(own.status) ? { ...event, ...own, isUnreported: true } : event);
    } else if (type === "progress") {
      const { call_id, ...progress } = event;
      this.#update({ id: call_id, progress });
    } else if (type === "waiting") {
      reply.status = "waiting";
      if (event.tool_calls.length) this.#handed = event.tool_calls;
      this.#setWaits(event.waits);
    } else if (type === "ended") {
      this.#ended = event;
    }
  }

  /** What comes again, after a reload or a cut, is not shown again. */
  #show(mayShrink) {
    for (const [field, callback] of [["reasoning", "onReasoning"], ["content", "onText"]]) {
      const text = [...this.#rounds, this.#round].map((each) => each[field]).filter(Boolean).join("\n\n");
      const shown = this.reply[field];
      if (mayShrink ? shown !== text : !shown.startsWith(text)) this.#tell(callback, (this.reply[field] = text));
    }
  }

  #update(change) {
    const { toolCalls } = this.reply;
    const known = toolCalls.find(({ id }) => id === change.id);
    if (!known) toolCalls.push(change);
    this.#tell("onToolCall", Object.assign(known ?? change, change));
  }

  #setWaits(waits) {
    const keys = waits.map(keyOf);
    for (const [key, asking] of this.#attending) {
      if (keys.includes(key)) continue;
      this.#attending.delete(key);
      asking.abort();
    }
    if (`${keys}` !== `${this.reply.waits.map(keyOf)}`) this.#tell("onWaiting", (this.reply.waits = waits));
  }

  /** A fault in the page's own drawing must not lose the run. */
  #tell(callback, value) {
    try {
      this.chat.options[callback]?.(value, this.reply);
    } catch (error) {
      reportError(error);
    }
  }

  #finish(settle, error) {
    const { reply, turn, chat } = this;
    const wasClosed = this.#life.signal.reason?.code === "closed";
    this.close(error);
    if (wasClosed) return settle(error ?? reply);
    this.#setWaits([]);
    this.#setReconnecting(false);
    reply.status = this.#ended?.status ?? (error?.code === "run_cancelled" ? "cancelled" : "failed");
    if (error) {
      reply.error = { status: error.status ?? 0, code: error.code ?? "page_error", message: error.message };
      const finished = this.#rounds.map((round) => round.content).filter(Boolean).join("\n\n");
      reply.partial = reply.content.slice(finished.length).trimStart();
      const status = reply.runId ? this.#ended?.error?.status : error.status;
      reply.isRefused = REFUSALS.includes(status) && !reply.content && !reply.toolCalls.length;
    }
    // Otherwise the run may still be going, and `resume` can follow it again.
    if (this.#ended || !reply.runId || [404, 410].includes(error?.status)) delete chat.open[reply.id];
    chat.save();
    settle(error ?? reply);
    if (turn.isLate) this.#tell("onLateReply", reply);
  }

  /** Starts on the first wait of each kind that this page can answer. True while there is one. */
  #attend() {
    const { onConfirm, onQuestion, onConnect } = this.chat.options;
    const { waits, status } = this.reply;
    if (status !== "waiting" || this.turn.isStopped) return false;
    const first = (kind) => waits.find((wait) => wait.kind === kind);
    const acts = {
      client: this.#runTools,
      confirm: onConfirm && this.#confirm,
      question: onQuestion && this.#answer,
      consent: onConnect && this.#offerSignIn,
    };
    const ours = waits.filter((wait) => acts[wait.kind] && wait === first(wait.kind));
    for (const wait of ours) {
      if (this.#attending.has(keyOf(wait))) continue;
      const asking = new AbortController();
      const signal = AbortSignal.any([asking.signal, this.#life.signal]);
      this.#attending.set(keyOf(wait), asking);
      acts[wait.kind].call(this, wait, signal).then(
        () => this.#hurry(),
        // A 409 means that it was answered elsewhere first.
        (error) => signal.aborted || error?.status === 409 || this.close(error),
      );
    }
    return ours.length > 0;
  }

  /** One at a time, across the chat's runs. A dialog that ignores its signal holds no other up. */
  #ask(callback, about, signal) {
    const { chat, reply } = this;
    let isShown = false;
    const answer = chat.dialogs.then(() => {
      signal.throwIfAborted();
      isShown = true;
      return new Promise((resolve, reject) => {
        signal.addEventListener("abort", () => reject(signal.reason));
        Promise.resolve(chat.options[callback](about, { signal, reply })).then(resolve, reject);
      });
    });
    // The gap keeps the second half of a double click from answering the next dialog.
    chat.dialogs = answer.catch(() => {}).then(() => isShown && sleep(DIALOG_GAP_MS));
    return answer;
  }

  async #confirm({ approval_id }, signal) {
    const path = `/v1/approvals/${approval_id}`;
    const request = (body) => this.#persist(() => this.chat.http.request(path, { body }, unrounded), signal);
    const { status, tool, arguments: args, tier, reason } = await request();
    if (status !== "pending") return;
    const answer = await this.#ask("onConfirm", { tool, arguments: args, tier, reason }, signal);
    await request({ approve: answer === true });
  }

  async #answer({ question, server, schema, call_id, until }, signal) {
    const { http } = this.chat;
    const path = `/v1/runs/${this.reply.runId}`;
    const body = (await this.#ask("onQuestion", { question, server, schema }, signal)) ?? null;
    const isStillAsked = async () => (await http.request(path)).waits.some((wait) => wait.call_id === call_id && wait.until === until);
    await this.#persist(async (failures) => {
      // If an earlier attempt did arrive, another would answer the next question too.
      if (!failures || (await isStillAsked())) await http.request(`${path}/signals/answer`, { body });
    }, signal);
  }

  async #offerSignIn({ server, link }, signal) {
    await this.chat.options.onConnect?.({ name: server, link }, { signal, reply: this.reply });
  }

  async #runTools(_, signal) {
    const { turn } = this;
    const calls = this.#handed;
    const isFirst = await (this.#lock ??= this.#beOnlyTab());
    this.#lock = true;
    for (const { id } of calls) {
      signal.throwIfAborted();
      this.#keep(id, turn.results[id] ?? (isFirst ? await this.#runTool(id, signal) : UNKNOWN));
      this.#update({ id, ...turn.results[id] });
    }
    const results = calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: turn.results[id].result }));
    const messages = [...turn.body.messages, { role: "assistant", content: null, tool_calls: calls }, ...results];
    await this.#persist(() => this.#post({ ...turn.body, messages }), signal);
  }

  /** A duplicated tab has a copy of the storage. Gives false if it had to wait: the other may have run them. */
  #beOnlyTab() {
    const { signal } = this.#life;
    const name = `wispgate ${this.reply.runId}`;
    const closed = new Promise((resolve) => signal.addEventListener("abort", resolve));
    return new Promise((granted, refused) => {
      const locks = globalThis.navigator?.locks;
      if (!locks) return granted(true);
      const hold = (isFirst) => (granted(isFirst), closed);
      const take = (lock) => (lock ? hold(true) : locks.request(name, { signal }, () => hold(false)));
      locks.request(name, { ifAvailable: true }, take).catch(refused);
    });
  }

  async #runTool(id, signal) {
    const { name, arguments: args } = this.reply.toolCalls.find((call) => call.id === id) ?? {};
    const tool = this.chat.options.tools?.find((each) => each.name === name);
    if (!tool) return failure("errored", "The page no longer has this tool.");
    if (!args || typeof args !== "object" || Array.isArray(args)) {
      return failure("invalid", "The arguments are not a JSON object.");
    }
    const about = { tool: name, arguments: args, tier: tool.riskTier, reason: null };
    if (needsConfirming(tool) && (await this.#ask("onConfirm", about, signal)) !== true) {
      return failure("rejected", "The user rejected this call, so it did not run.");
    }
    signal.throwIfAborted();
    this.#keep(id, UNKNOWN); // This is the result, if the page is reloaded now.
    this.#update({ id, status: "started" });
    try {
      return { status: "executed", result: JSON.stringify(await tool.handler(args, { signal })) ?? "null" };
    } catch (error) {
      return failure("errored", error?.message ?? String(error));
    }
  }

  #keep(id, result) {
    this.turn.results[id] = result;
    if (this.isLive) this.chat.save();
  }
}

/** Statuses that blame what the request held, as for a prompt that is too long or blocked. */
const REFUSALS = [400, 403, 404, 413, 422];
const cancelled = () => new WispgateError(0, "run_cancelled", "The run was cancelled.");
const failure = (status, error) => ({ status, result: JSON.stringify({ error }) });
const UNKNOWN = failure("unknown", "The page was left while this tool ran, so it may or may not have taken effect.");
const keyOf = ({ kind, call_id }) => `${kind} ${call_id}`;
