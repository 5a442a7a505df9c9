// Minting and editing a key. Only what was changed is sent, so what the form can't express stays as it is.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { guarded } from "../guard.js";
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
  const box = dialog("New key", loaded(async () => {
    const form = keyForm({}, await policyNames(), "Create key", async () => {
      const { key } = await post("key/generate", form.changes());
      box.close();
      showSecret(key);
      onMinted();
    });
    return form.element;
  }));
}

/** `onChanged` gets the key, or null once it is deleted, and gives what to focus. */
export function editKey(listed, onChanged) {
  const id = listed.token_id, name = nameOf(listed);
  // The list may be old, so the form reads the key afresh.
  const read = async () => (await get("key/info", { key: id })).info;
  const finish = (changed) => (box.close(), onChanged(changed).focus());
  let form;

  /** Sends the edits, unless someone else has changed the same fields meanwhile. */
  async function send(route) {
    try {
      return await post(route, { key: id, ...form.changes(), expected: form.expected() });
    } catch (error) {
      if (error.status !== 409) throw error;
      const overtaken = form.refresh(await read());
      throw Object.assign(new Error(`Nothing was saved, because the key was changed elsewhere. ${overtaken.join(" ")}`), { param: error.param });
    }
  }

  function rotate() {
    if (!form.element.reportValidity()) return;
    const edited = form.editedLabels();
    const also = edited.length ? ` Your changes are saved too: ${edited.join(", ")}.` : "";
    askFirst(`Rotate ${name}?`, `Its secret and its tokens stop working at once. Its spend and users stay.${also}`, "Rotate key", async () => {
      try {
        const rotated = await send("key/regenerate");
        finish(rotated);
        showSecret(rotated.key);
      } catch (error) {
        return form.showError(error); // In the form, where it can be mended.
      }
    });
  }

  const remove = () => askFirst(`Delete ${name}?`, "It stops working at once, and can't be brought back.", "Delete key", async () => {
    await post("key/delete", { keys: [id] });
    box.close();
    return onChanged(null);
  });
  const save = async () => finish(await (form.editedLabels().length ? send("key/update") : read()));
  const box = dialog(`Edit ${name}`, loaded(async () => {
    const [key, policies] = await Promise.all([read(), policyNames()]);
    form = keyForm(key, policies, "Save", save, button("Rotate", rotate), button("Delete", remove, ".danger"));
    return form.element;
  }));
}

const policyNames = async () => (await get("admin/names")).policies;
const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** The form's inputs by name. Each knows the field of the key's row that it shows, and what that held. */
function inputsFor(key, policies) {
  const inputs = new Map();
  const keep = (name, label, control, read, element) => {
    const column = name === "duration" ? "expires" : name, initial = read();
    control.name = name;
    inputs.set(name, { label, control, read, element, column, stored: key[column], isEdited: () => !isSame(read(), initial) });
  };
  for (const [name, [label, make, hint]] of Object.entries(fieldsOf(key, policies))) {
    const { control, read } = make(key[name]);
    keep(name, label, control, read, field(label, control, hint));
  }
  for (const [name, label] of Object.entries(RIGHTS)) {
    const control = h("input", { type: "checkbox", checked: key[name] });
    keep(name, label, control, () => control.checked, h("label.check", control, label));
  }
  return inputs;
}

function keyForm(key, policies, verb, save, ...others) {
  const inputs = inputsFor(key, policies), problem = alertLine();
  const edited = () => [...inputs].filter(([, input]) => input.isEdited());
  const elements = (isRight) => [...inputs].filter(([name]) => name in RIGHTS === isRight).map(([, input]) => input.element);

  /** Shows the error, and gives the control that it is about. */
  function showError(error) {
    fill(problem, error.message);
    return inputs.get(error.param === "expires" ? "duration" : error.param)?.control;
  }

  /** Shows the fields that differ in `latest`, and gives a sentence for each edit that this replaces. */
  function refresh(latest) {
    const overtaken = [];
    for (const [name, fresh] of inputsFor(latest, policies)) {
      const old = inputs.get(name);
      if (isSame(old.stored, fresh.stored)) continue;
      const entered = name in RIGHTS ? "" : ` (you had entered "${old.control.value}")`;
      if (old.isEdited()) overtaken.push(`"${old.label}" now shows its new value${entered}.`);
      old.element.replaceWith(fresh.element);
      inputs.set(name, fresh);
    }
    return overtaken;
  }

  const onsubmit = action(problem, () => save().catch((error) => showError(error)?.focus()));
  const element = h("form.stack", { onsubmit },
    h("div.fields", elements(false), h("div.checks", elements(true))),
    problem,
    h("div.toolbar", h("div.row", others), h("button.primary.save", verb)));
  requestAnimationFrame(() => element.contains(document.activeElement) || element.elements[0].focus());
  return {
    element, refresh, showError,
    changes: () => Object.fromEntries(edited().map(([name, input]) => [name, input.read()])),
    expected: () => Object.fromEntries(edited().map(([, input]) => [input.column, input.stored])),
    editedLabels: () => edited().map(([, input]) => input.label),
  };
}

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
  const box = dialog("Copy the secret now", h("p", "Only its hash is stored, so it can't be shown again."), shown, h("div.row.last", done, copy));
  guarded(box.querySelector("header button")); // Closing it loses the secret.
  copy.focus();
}
