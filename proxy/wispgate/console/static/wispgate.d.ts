/** Types for /wispgate.js. docs/guides/browser.md is the manual. */

/** What `POST /v1/tokens` gives. With `expires_at`, the next one is asked for in good time. */
export type Token = string | { token: string; expires_at?: string };

export interface ClientOptions {
  /** The gateway, with or without `/v1` or `/v1/chat/completions`. Default: where this module came from. */
  baseUrl?: string | URL;
  /** A function is called again before its token expires, and after a 401. Without one, none is sent. */
  token?: string | (() => Token | Promise<Token>);
  /** Added to every request. */
  headers?: Record<string, string> | (() => Record<string, string>);
}

/** Stubs of the server's tools, for Forgewisp's `registerFunction`. With `model`, those of that agent. */
export function serverTools(options?: ClientOptions & { model?: string }): Promise<Stub[]>;

export function createClient(options?: ClientOptions): Client;

export class WispgateError extends Error {
  constructor(status: number, code: string, message: string, retryAfter?: number | null);
  /** Of the response that refused. 0 if there was none, as when a run fails or the network does. */
  status: number;
  code: string;
  /** The response's `Retry-After`, in seconds. */
  retryAfter: number | null;
}

export interface Stub {
  name: string;
  description: string;
  parameters: { type: "object"; properties: Record<string, any> };
  riskTier: "write" | "destructive";
  handler(): { approved: true };
}

export interface Client {
  /** Gives the JSON of any route, such as `/v1/audit?limit=20`. A `body` is posted as JSON. */
  request<T = any>(path: string, options?: { method?: string; body?: unknown; signal?: AbortSignal }): Promise<T>;
  /**
   * Signs the user in to a connection in a pop-up, so call it within a click. With a pasted `code`, it opens
   * nothing. Runs that wait for the connection go on. Fails with `popup_blocked` or `popup_closed`.
   */
  connect(name: string, options?: { code?: string; signal?: AbortSignal }): Promise<Connection>;
  chat(options: ChatOptions): Chat;
}

export interface Connection {
  name: string;
  description: string;
  connected: boolean;
  connected_at: string | null;
  scopes: string[];
}

export interface ChatOptions {
  /** A model or an agent. */
  model: string;
  system?: string;
  /** Earlier turns, unless storage has some. */
  messages?: Message[];
  /** Tools that run in the page. The server's need no mention. */
  tools?: BrowserTool[];
  /** More fields for each request, such as `temperature`. */
  fields?: Record<string, unknown>;
  /** Keeps the conversation in `sessionStorage` under this key, for `resume`. The token is never stored. */
  storageKey?: string;
  /** How long `send` stays pending while its run waits for someone else, in ms. Default 45,000. */
  holdMs?: number;

  /** All of the reply's text so far, so replace what you show. */
  onText?(text: string, reply: Reply): void;
  /** Likewise. */
  onReasoning?(text: string, reply: Reply): void;
  /** A call is new or has changed. Key what you show by `call.id`. */
  onToolCall?(call: ToolCall, reply: Reply): void;
  /** What the run waits for has changed. Empty when it goes on. */
  onWaiting?(waits: Wait[], reply: Reply): void;
  /** The gateway can't be reached, or can again. The run goes on meanwhile, and the reply catches up by itself. */
  onReconnecting?(isReconnecting: boolean, reply: Reply): void;
  /** A reply that `send` gave as `waiting` has ended, perhaps badly: look at its `status`. */
  onLateReply?(reply: Reply): void;

  /** `true` approves, and anything else rejects. Confirmations and questions come one at a time. */
  onConfirm?(call: Confirmation, asking: Asking): boolean | Promise<boolean>;
  /** Gives the answer: text, or an object that fits `schema`. */
  onQuestion?(question: Question, asking: Asking): unknown;
  /** The run waits for a sign-in. Show a button that calls `client.connect(name)`, until `signal` aborts. */
  onConnect?(connection: { name: string; link: string }, asking: Asking): void;
}

export interface Asking {
  /** Aborts once the wait is over, as when it was decided elsewhere or the run was stopped. */
  signal: AbortSignal;
  reply: Reply;
}

export interface Chat {
  /** The conversation, with what storage had. Replies change in place. */
  readonly messages: (Message | Reply)[];
  /** Gives a `completed` or `waiting` reply, and throws otherwise. Aborting `signal` is `stop()`. */
  send(content: Message["content"], options?: SendOptions): Promise<Reply>;
  /** After a reload, follows unfinished replies again. As `send`, or null if none was under way. */
  resume(): Promise<Reply | null>;
  /** Cancels a reply's run, by default the latest unfinished one, and waits for its end. Its `send` fails with `run_cancelled`. */
  stop(reply?: Reply): Promise<void>;
  /** Stops following, and leaves runs to go on. A pending `send` fails with `closed`. */
  close(): void;
  /** Closes, and forgets the conversation. The chat can be used again. */
  clear(): void;
}

export interface SendOptions {
  signal?: AbortSignal;
  /** Over the chat's, for this turn. It may hold `model`. */
  fields?: Record<string, unknown>;
}

export interface Message {
  role: "user" | "assistant";
  /** Text, or a chat request's content parts. */
  content: string | object[];
}

export interface Reply {
  role: "assistant";
  /** Stays the same through reloads. */
  id: string;
  runId: string | null;
  status: "running" | "waiting" | "completed" | "failed" | "cancelled";
  content: string;
  /** If it was stopped or failed, the end of `content` that the model was still writing. */
  partial: string;
  reasoning: string;
  toolCalls: ToolCall[];
  waits: Wait[];
  /** `length` or `content_filter` if the model was cut short. */
  finishReason: string | null;
  usage: { prompt_tokens: number; completion_tokens: number; total_tokens: number } | null;
  error: { status: number; code: string; message: string } | null;
  /** The message was refused for what it holds, so this turn is left out of later requests. */
  isRefused: boolean;
  isReconnecting: boolean;
}

export type Tier = "read" | "write" | "destructive";

export interface BrowserTool {
  name: string;
  description?: string;
  parameters?: object;
  /** Unless it is `read`, the default, `onConfirm` is asked first. */
  riskTier?: Tier;
  /** `args` is the model's, so check it. If this throws, the model gets `{"error": message}`. */
  handler(args: any, context: { signal: AbortSignal }): unknown;
}

/** As in `GET /v1/runs/{id}`, with the latest `progress`. */
export interface ToolCall {
  id: string;
  name: string;
  arguments: any;
  runs_on: "server" | "client";
  status: "new" | "waiting" | "started" | "executed" | "errored" | "invalid" | "denied" | "rejected" | "unknown";
  approval_id: string | null;
  result: string | object[] | null;
  /** The call whose subagent or code made this one. */
  parent_id?: string;
  /** The page ran it, but the run ended before it got the result. The next turn tells the model. */
  isUnreported?: boolean;
  progress?: { progress: number; total: number | null; message: string | null };
}

/** As in `GET /v1/runs/{id}`. */
export interface Wait {
  kind: "confirm" | "approve" | "client" | "timer" | "signal" | "question" | "consent" | "outcome" | "nested";
  call_id: string;
  tool: string;
  until: string;
  approval_id?: string;
  signal?: string;
  question?: string;
  server?: string;
  schema?: object;
  link?: string;
}

export interface Confirmation {
  tool: string;
  /** For a server's tool, the validated ones, which are what will run. */
  arguments: any;
  tier: Tier;
  /** The policy's. */
  reason: string | null;
}

export interface Question {
  question: string;
  /** Set if an MCP server asks. */
  server?: string;
  schema?: object;
}
