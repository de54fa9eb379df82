import { el, h } from "../lib/dom.js";
import { inPieces } from "./blocks.js";

const MAX_COLOURED_LINES = 5000;
const INVISIBLE = /(?![\n\t ]|\r\n)[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

/** Spells out the characters that could make a command look like another. */
export function unmasked(text) {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** A unified diff. */
export function diff(text) {
  const lines = unmasked(text).split("\n");
  const line = (content, index) => h(`span.${kindOf(lines, index)}`, content || " ");
  const [head, tail] = [lines.slice(0, MAX_COLOURED_LINES), lines.slice(MAX_COLOURED_LINES)];
  return el("pre.code.diff", { tabindex: 0 }, head.map(line), inPieces(tail.join("\n")));
}

function kindOf(lines, index) {
  // Alone, "--- x" is the removal of the line "-- x".
  const isHeader = (at) => ["--- ", "+++ ", "@@"].every((start, step) => lines[at + step]?.startsWith(start));
  if (/^(@@|diff )/.test(lines[index]) || isHeader(index) || isHeader(index - 1)) return "place";
  return { "+": "added", "-": "removed" }[lines[index][0]] ?? "same";
}
