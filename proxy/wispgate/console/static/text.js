// Strangers' text, made safe to show: nothing in it may be invisible, or hide or reorder its neighbours.

// What Python's str.isprintable refuses, as in core/sanitize.py, and what it allows though it leaves no ink.
const UNSEEN = String.raw`(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc\u{1d159}]`;
// Also long gaps, and piles of accents that would be drawn over other lines.
const ODD = new RegExp(String.raw`(${UNSEEN})\1*| {17,}|\p{M}{4,}`, "gu");
const SHORT = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f" };
const MOST_MARKS = 2000;

const escaped = (text) =>
  text.replace(/[^]/g, (unit) => SHORT[unit] ?? `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

function spelled(run, repeated) {
  if (run[0] === " ") return `[${run.length} spaces]`;
  const times = repeated ? run.length / repeated.length : 0;
  return times > 3 ? `[${escaped(repeated)} × ${times}]` : escaped(run);
}

/** For places that hold only a string, such as attributes. */
export const printable = (text) => text.replace(ODD, spelled);

/** Undoes `printable` after an edit: what was spelled out of `original`, and is still there, is put back. */
export function restored(edited, original) {
  const runs = new Map(original.match(ODD)?.map((run) => [printable(run), run]));
  const longestFirst = [...runs.keys()].sort((a, b) => b.length - a.length);
  return longestFirst.reduce((text, spelling) => text.replaceAll(spelling, runs.get(spelling)), edited);
}

/**
 * Strings and elements for `append`. What is spelled out is marked, so that it differs from typed backslashes.
 * `lines` breaks the line after a spelled-out line feed; `prose` leaves paragraphs and emoji as they are.
 */
export function visible(text, { lines = false, prose = false } = {}) {
  const nodes = [];
  let from = 0;
  for (const { 0: run, 1: repeated, index } of text.matchAll(ODD)) {
    if (prose && isOrdinary(run, text.slice(Math.max(0, index - 2), index))) continue;
    if (nodes.length > 3 * MOST_MARKS) break;
    const mark = document.createElement("span");
    mark.className = "unseen";
    mark.textContent = spelled(run, repeated);
    nodes.push(text.slice(from, index), mark);
    from = index + run.length;
    // Blank lines get no room, so that padding can't push what follows out of sight.
    if (lines && repeated === "\n" && /^[ \t]*\S/.test(text.slice(from, from + 200))) nodes.push("\n");
  }
  const rest = text.slice(from);
  return [...nodes, nodes.length > 3 * MOST_MARKS ? printable(rest) : rest];
}

const isOrdinary = (run, before) =>
  /^(\n{1,3}|\t{1,3})$/.test(run) || (run === "\ufe0f" && /\p{Extended_Pictographic}$/u.test(before));
