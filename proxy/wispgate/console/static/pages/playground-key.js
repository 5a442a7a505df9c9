// The master key has no server tools, so the playground makes keys of its own, each renewed for an hour at a time.

import { get, now, post, session } from "../api.js";

const LIFE = "1h";

export const playgroundUser = () => `playground: ${session.operator.name}`.slice(0, 240);

/**
 * A `token` function for the client, with a key of these terms. No other tab shares the key and its terms never change,
 * so a call is always decided by the policy that its message was sent under.
 */
export function playgroundKey(terms) {
  const user = playgroundUser();
  let key;

  async function create() {
    const { keys } = await get("key/list", { user_id: user, size: 1000, return_full_object: true });
    const expired = keys.filter((each) => each.metadata.playground && Date.parse(each.expires) < now());
    // Another tab may have been quicker.
    if (expired.length) await post("key/delete", { keys: expired.map((each) => each.token_id) }).catch(unlessGone);
    const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
    return post("key/generate", { ...terms, duration: LIFE, key_alias: `${user} (${suffix})`, user_id: user, metadata: { playground: true } });
  }

  return async () => {
    const renewed = key && (await post("key/update", { key: key.key, duration: LIFE }).catch(unlessGone));
    key = renewed ?? (await create());
    return { token: key.key, expires_at: key.expires };
  };
}

function unlessGone(error) {
  if (error.status !== 404) throw error;
}
