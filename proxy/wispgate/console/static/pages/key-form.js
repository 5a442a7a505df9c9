// Minting and editing a key. Only what was changed is sent, so what the form can't express stays as it is.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { action, alertLine, askFirst, button, dialog, field, loaded, select } from "../parts.js";
import { printable, restored } from "../text.js";

export const nameOf = (key) => key.key_alias ?? key.key_name;
export const namesIn = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

const input = (attributes, read, write = String) => (value) => {
  const control = h("input", { ...attributes, spellcheck: "false", autocomplete: "off" });
  const original = value === null || value === undefined ? "" : write(value);
  control.defaultValue = printable(original);
  return { control, read: () => read(restored(control.value.trim(), original)) };
};
const text = (placeholder) => input({ placeholder }, (value) => value || null);
const list = (placeholder) => input({ placeholder }, namesIn, (names) => names.join(", "));
const amount = (step) => input({ type: "number", min: 0, step, placeholder: "No limit" }, (value) => (value ? Number(value) : null));

const choice = (names) => (value = "default") => {
  const control = select({}, [...new Set([value, ...names])].map((name) => [name, name]), value);
  return { control, read: () => control.value };
};

const fieldsOf = (key, policies) => ({
  key_alias: ["Alias", text()],
  user_id: ["User", text()],
  models: ["Models", list("All"), "Names or globs, with commas between"],
  tools: ["Tools", list("None"), "Names, sets or globs, with commas between"],
  policy: ["Policy", choice(policies)],
  duration: ["Expires in", text(key.expires ? moment(key.expires) : "Never"), key.expires ? "Such as 30d, or -1 for never" : "Such as 30d"],
  max_budget: ["Budget in USD", amount("any")],
  budget_duration: ["Budget period", text("The key's whole life"), "Such as 1d or 30d"],
  rpm_limit: ["Requests a minute", amount(1)],
  tpm_limit: ["Tokens a minute", amount(1)],
  origins: ["Origins", list("Those in cors_origins"), "The only sites whose pages may use it"],
});

const RIGHTS = { can_mint: "May mint tokens", can_approve: "May approve others' calls", public: "Public, for a site with no sign-in" };

export function mintKey(onMinted) {
  const box = dialog("New key", form({}, "Create key", async (terms) => {
    const { key } = await post("key/generate", terms);
    box.close();
    showSecret(key);
    onMinted();
  }));
}

/** `onChanged` gets the key, or null once it is deleted, and gives what to focus. */
export function editKey(key, onChanged) {
  const named = { key: key.token_id }, name = nameOf(key);
  const finish = (changed) => (box.close(), onChanged(changed).focus());
  const rotate = () => askFirst(`Rotate ${name}?`, "Its secret and its tokens stop working at once. Its spend and users stay.", "Rotate key", async () => {
    const rotated = await post("key/regenerate", named);
    finish(rotated);
    showSecret(rotated.key);
  });
  const remove = () => askFirst(`Delete ${name}?`, "It stops working at once, and can't be brought back.", "Delete key", async () => {
    await post("key/delete", { keys: [key.token_id] });
    box.close();
    return onChanged(null);
  });
  const save = async (terms) => finish(Object.keys(terms).length ? await post("key/update", { ...named, ...terms }) : key);
  const box = dialog(`Edit ${name}`, form(key, "Save", save, button("Rotate", rotate), button("Delete", remove, ".danger")));
}

const form = (key, verb, save, ...others) => loaded(async () => {
  const { policies } = await get("admin/names");
  const problem = alertLine(), readers = {};
  const fields = Object.entries(fieldsOf(key, policies)).map(([name, [label, make, hint]]) => {
    const { control, read } = make(key[name]);
    readers[name] = read;
    return field(label, Object.assign(control, { name }), hint);
  });
  const rights = Object.entries(RIGHTS).map(([name, label]) => {
    const control = h("input", { type: "checkbox", name, checked: key[name] });
    readers[name] = () => control.checked;
    return h("label.check", control, label);
  });
  const values = () => Object.entries(readers).map(([name, read]) => [name, read()]);
  const before = Object.fromEntries(values());
  const onsubmit = action(problem, async () => {
    try {
      await save(Object.fromEntries(values().filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]))));
    } catch (error) {
      element.elements.namedItem(error.param)?.focus();
      throw error;
    }
  });
  const element = h("form.stack", { onsubmit },
    h("div.fields", fields, h("div.checks", rights)),
    problem,
    h("div.toolbar", h("div.row", others), h("button.primary.save", verb)));
  requestAnimationFrame(() => element.contains(document.activeElement) || element.elements[0].focus());
  return element;
});

function showSecret(secret) {
  const shown = h("code.secret", secret), done = h("span.quiet", { role: "status" });
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(secret);
      fill(done, "Copied");
    } catch {
      // Only a page from https or localhost has a clipboard.
      getSelection().selectAllChildren(shown);
      fill(done, "Selected: copy it with the keyboard");
    }
  }, ".primary");
  dialog("Copy the secret now", h("p", "Only its hash is stored, so it can't be shown again."), shown, h("div.row.last", done, copy));
  copy.focus();
}
