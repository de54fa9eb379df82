// Any JSON value that a command answered with.

import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { isObject, pretty } from "../lib/json.js";
import { code, facts } from "./blocks.js";

/** Exactly as it came, but for indentation. */
export const verbatim = (value) => code(typeof value === "string" ? value : pretty(value));

/** In words, for the daemon's own reports. */
export function readable(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (value === null || value.length === 0) return h("span.muted", "None");
  if (Array.isArray(value))
    return h(
      "div.items",
      value.map((item) => h("div", readable(item))),
    );
  if (!isObject(value)) return value;
  return facts(
    Object.entries(value).map(([name, inner]) => [words(name), inner === "" ? null : readable(inner)]),
  );
}
