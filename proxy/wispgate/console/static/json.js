// JSON for a person who has to judge it: all of it, wrapped, with nothing unseen.

import { parse } from "./api.js";
import { h, withText } from "./dom.js";

const DEEPEST_INDENT = 10;

export function jsonBlock(value) {
  const block = h("pre.json");
  write(block, value, 0);
  return block;
}

/** A tool's result, which is often JSON in a string. */
export function resultBlock(result) {
  if (typeof result !== "string") return jsonBlock(result);
  try {
    if (/^[[{]/.test(result)) return jsonBlock(parse(result));
  } catch {
    // It only began like JSON, or was cut short.
  }
  return withText("pre.json", result, { lines: true });
}

/** Plain text, for comparing and counting. */
export const jsonText = (value, indent) =>
  JSON.stringify(value, (_, each) => (typeof each === "bigint" ? JSON.rawJSON(String(each)) : each), indent);

function write(block, value, depth) {
  if (typeof value === "string") return block.append(quoted("string", value));
  if (value === null || typeof value !== "object") return block.append(h("span.literal", String(value)));
  const isList = Array.isArray(value), entries = Object.entries(value);
  block.append(isList ? "[" : "{");
  entries.forEach(([name, each], at) => {
    block.append((at ? "," : "") + newLine(depth + 1));
    if (!isList) block.append(quoted("name", name), ": ");
    write(block, each, depth + 1);
  });
  block.append((entries.length ? newLine(depth) : "") + (isList ? "]" : "}"));
}

const newLine = (depth) => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;

// Quotes are escaped, so that a string can't pass for the end of itself and another field.
const quoted = (kind, text) => withText(`span.${kind}`, `"${text.replace(/["\\]/g, "\\$&")}"`, { lines: true });
