import { el, h } from "../lib/dom.js";

const MAX_COLOURED_LINES = 5000;
const INVISIBLE = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Spells out the characters that could make a command look like another. */
export function unmasked(text) {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** A unified diff. */
export function diff(text) {
  const lines = unmasked(text).split("\n");
  const coloured = lines.slice(0, MAX_COLOURED_LINES).map((line) => h(`span.${kindOf(line)}`, line || " "));
  return el("pre.code.diff", { tabindex: 0 }, coloured, lines.slice(MAX_COLOURED_LINES).join("\n"));
}

function kindOf(line) {
  if (/^(\+\+\+ |--- |@@|diff )/.test(line)) return "place";
  return { "+": "added", "-": "removed" }[line[0]] ?? "same";
}
