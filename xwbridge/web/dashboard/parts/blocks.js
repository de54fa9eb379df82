// What pages are laid out with.

import { el, h } from "../lib/dom.js";
import { ago, moment, words } from "../lib/format.js";
import { icon } from "./icons.js";

const PIECE_CHARACTERS = 10_000;
const TONES = {
  good: ["ok", "online", "active", "applied", "completed", "succeeded"],
  busy: ["running", "claimed", "checking", "queued"],
  warn: ["waiting", "stale", "pending", "interrupted", "result_unknown", "write"],
  bad: [
    "failing",
    "failed",
    "offline",
    "rejected",
    "destructive",
    "permission_denied",
    "unavailable",
    "internal",
  ],
};
const LABELS = { ok: "OK", waiting: "Needs approval" };

export function badge(state, label = Object.hasOwn(LABELS, state) ? LABELS[state] : words(state)) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return h(`span.badge.${tone}`, label);
}

export const brand = () => h("span.brand", el("img", { src: "icon.svg", alt: "" }), "xwbridge");

/** `trail` is the way back: pairs of a label and an address. */
export function header(title, about, actions, trail = []) {
  const crumbs = trail.map(([label, href]) => el("a", { href }, label));
  return h(
    "header.page-head",
    crumbs.length > 0 && el("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
    h("div.titles", el("h1", { tabindex: -1 }, title), about && h("div.about", about)),
    h("div.actions", actions),
  );
}

export function section(title, content, actions) {
  return el(
    "section.section",
    { "aria-label": title },
    h("header", h("h2", title), h("div.actions", actions)),
    content,
  );
}

export const card = (...children) => h("div.card.padded", children);

export const empty = (title, about) => h("div.empty", h("strong", title), about && h("p", about));

export const loading = () => el("p.loading", { role: "status" }, "Loading…");

export const notice = (tone, ...children) =>
  el(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, children);

export const problem = (error) => notice("bad", withCode(error.message));

/** The daemon puts names and commands in its sentences between backticks. */
export function withCode(sentence) {
  return sentence?.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

export const when = (time) => el("time", { datetime: time, title: moment(time) }, ago(time));

/** Long text in pieces, of which the browser lays out only those in view. Megabytes in one would freeze the page. */
export function inPieces(text) {
  if (text.length <= PIECE_CHARACTERS) return text;
  const pieces = [];
  for (let from = 0, piece; from < text.length; from += piece.length)
    pieces.push(h("span.piece", (piece = headOf(text.slice(from), PIECE_CHARACTERS))));
  return pieces;
}

/** At most `length` characters, which end with a line, or else with a word, if they can. */
export function headOf(text, length) {
  if (text.length <= length) return text;
  const head = text.slice(0, length);
  const end = head.lastIndexOf("\n") + 1 || head.lastIndexOf(" ") + 1;
  return end ? head.slice(0, end) : head.replace(/[\ud800-\udbff]$/, "");
}

/** It can take the focus, so that a keyboard can scroll it. */
export const code = (text) => el("pre.code", { tabindex: 0 }, inPieces(text));

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** One line of a list, which is a link as a whole if it has an `href`. */
export function row({ href, symbol, title, about, aside }) {
  const text = h("span.text", h("span.title", title), about && h("span.about", about));
  return h(
    "li",
    el(href ? "a.row" : "div.row", { href }, symbol && icon(symbol), text, h("span.aside", aside)),
  );
}

export const rows = (items) => h("ul.card.rows", items.map(row));

/** `columns` maps each heading to a function of an item. The one named "Actions" shows no heading. */
export function table(columns, items) {
  const heading = (name) => el("th", { scope: "col" }, h(name === "Actions" ? "span.unseen" : "span", name));
  const cell = (item, [name, show]) => el("td", { "data-label": name }, h("div", show(item)));
  const line = (item) =>
    h(
      "tr",
      Object.entries(columns).map((column) => cell(item, column)),
    );
  return h(
    "div.card.table",
    h("table", h("thead", h("tr", Object.keys(columns).map(heading))), h("tbody", items.map(line))),
  );
}
