// The part of Markdown that agents and tools write, as elements. HTML stays text, and no image is fetched.

import { h, outsideLink } from "../lib/dom.js";
import { code, headOf, inPieces } from "./blocks.js";

// What lies beyond is shown as it is, since an answer is formatted anew as it grows.
const MAX_CHARACTERS = 100_000;

const FENCE = /^ {0,8}(`{3,}|~{3,})/;
const HEADING = /^#{1,6} /;
const ITEM = /^( {0,12})(?:[-*+]|(\d{1,9})[.)]) /;
const QUOTE = /^> ?/;
const TABLE_RULE = /^\|[-:| ]+$/;
// Each span is bounded, or a text of nothing but openers would take quadratic time.
const SPAN =
  /`([^`\n]{1,500})`|\*\*([^*\n]{1,500})\*\*|(?<![\w*])\*([^*\s][^*\n]{0,500})\*|!?\[([^[\]\n]{1,300})\]\(([^()\s]{1,2000})\)|(https?:\/\/[^\s<>()]{0,2000}[^\s<>().,;:!?'"])/g;

export function markdown(text) {
  const head = headOf(text, MAX_CHARACTERS);
  const lines = head.split(/\r?\n/).reverse();
  const blocks = [];
  while (lines.length) blocks.push(block(lines));
  return h("div.prose", blocks, head.length < text.length && h("p", inPieces(text.slice(head.length))));
}

/** Takes one block off `lines`, whose next line is its last. */
function block(lines) {
  const first = lines.pop();
  const takeWhile = (belongs) => {
    const taken = [];
    while (lines.length && belongs(lines.at(-1))) taken.push(lines.pop());
    return taken;
  };
  const matching = (pattern) => [first, ...takeWhile((line) => pattern.test(line))];

  if (!first.trim()) return null;
  if (FENCE.test(first)) {
    const fence = first.match(FENCE)[1];
    const body = takeWhile((line) => !line.trimStart().startsWith(fence));
    lines.pop();
    return code(body.join("\n"));
  }
  if (HEADING.test(first)) return h("h3", spans(first.replace(HEADING, "")));
  if (QUOTE.test(first))
    return h(
      "blockquote",
      spans(
        matching(QUOTE)
          .map((line) => line.replace(QUOTE, ""))
          .join("\n"),
      ),
    );
  if (ITEM.test(first)) return h("ul", matching(ITEM).map(item));
  if (first.startsWith("|") && TABLE_RULE.test(lines.at(-1) ?? "")) return grid(matching(/^\|/));
  const isPlain = (line) =>
    line.trim() && ![FENCE, HEADING, QUOTE, ITEM, /^\|/].some((start) => start.test(line));
  return h("p", spans([first, ...takeWhile(isPlain)].join("\n")));
}

function item(line) {
  const [marker, indent, number] = line.match(ITEM);
  const node = h(
    `li${number ? ".numbered" : ""}${indent ? ".nested" : ""}`,
    spans(line.slice(marker.length)),
  );
  if (number) node.value = Number(number);
  return node;
}

function grid([head, , ...body]) {
  const cells = (line, tag) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split("|")
      .map((cell) => h(tag, spans(cell.trim())));
  return h(
    "table",
    h("tr", cells(head, "th")),
    body.map((line) => h("tr", cells(line, "td"))),
  );
}

function spans(text) {
  const parts = [];
  let from = 0;
  for (const match of text.matchAll(SPAN)) {
    parts.push(text.slice(from, match.index), span(match));
    from = match.index + match[0].length;
  }
  return [parts, text.slice(from)];
}

function span([, literal, strong, stressed, label, address, bare]) {
  if (literal) return h("code", literal);
  if (strong) return h("strong", spans(strong));
  if (stressed) return h("em", spans(stressed));
  return outsideLink(address ?? bare, label ?? bare);
}
