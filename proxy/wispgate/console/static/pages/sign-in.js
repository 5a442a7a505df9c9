import { address, session, signIn } from "../api.js";
import { h } from "../dom.js";
import { action, alertLine, brand, field } from "../parts.js";

const REASONS = new Map([
  ["expired", "Your session has ended. Sign in to go on."],
  ["not_allowed", "That account is not on this gateway's list of operators."],
  ["failed", "Single sign-on did not finish. Try again; the gateway's log has the cause."],
]);

export default function signInPage(why) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = alertLine(), has = (method) => session.methods.includes(method);
  return h("main.door",
    brand(),
    h("div.card.stack",
      h("h1", "Operator console"),
      REASONS.has(why) && h("p.notice.warn", { role: "alert" }, REASONS.get(why)),
      has("oidc") && h("a.button.primary", { href: address("console/oidc") }, "Sign in with single sign-on"),
      has("oidc") && has("master_key") && h("p.or", "or"),
      has("master_key") && h("form.stack", { onsubmit: action(problem, () => signIn(key.value.trim())) },
        field("Master key", key),
        problem,
        h(has("oidc") ? "button" : "button.primary", "Sign in"))));
}
