import { fill, h } from "../lib/dom.js";
import { brand } from "./blocks.js";

/** A screen of one card, for what comes before the dashboard. */
export function showGate(title, ...children) {
  document.title = `${title} · xwbridge`;
  fill(document.body, h("main.gate", brand(), h("div.card", h("h1", title), children)));
  document.querySelector("input, select, button")?.focus();
}
