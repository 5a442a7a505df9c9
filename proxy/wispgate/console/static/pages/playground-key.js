// The master key has no server tools, so each operator's playground has a key of its own, renewed for an hour at a time.

import { get, post, session } from "../api.js";

const LIFE = "1h";

export const playgroundUser = () => `playground: ${session.operator.name}`.slice(0, 256);

/** `token` is for the client. `grant` sets the key's terms, and comes before each message. */
export function playgroundKey() {
  const alias = playgroundUser();
  let key, granted;

  async function renew() {
    const [old] = (await get("key/list", { key_alias: alias, return_full_object: true })).keys;
    if (old && !old.metadata.playground) throw new Error(`Another key has the alias "${alias}", which the playground needs.`);
    const terms = { ...granted, duration: LIFE };
    // The grace is for the operator's other tab.
    key = await (old
      ? post("key/regenerate", { ...terms, key: old.token_id, grace_period: LIFE })
      : post("key/generate", { ...terms, key_alias: alias, user_id: alias, metadata: { playground: true } }));
    return { token: key.key, expires_at: key.expires };
  }

  async function grant(terms) {
    granted = terms;
    if (!key) return;
    // Another tab may have changed them, or the key may be gone. Then the client's next request renews it.
    const [now] = (await get("key/list", { key_alias: alias, return_full_object: true })).keys;
    const differs = (name) => JSON.stringify(now[name]) !== JSON.stringify(terms[name]);
    if (now?.token_id === key.token_id && Object.keys(terms).some(differs)) await post("key/update", { ...terms, key: key.token_id });
  }

  return { token: renew, grant };
}
