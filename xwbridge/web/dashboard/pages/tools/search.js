import { post } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { go, to } from "../../lib/routes.js";
import { badge, empty, notice, rows } from "../../parts/blocks.js";
import { input } from "../../parts/forms.js";
import { paged } from "../../parts/lists.js";

export function searchBox(words) {
  const box = input({
    type: "search",
    "aria-label": "Search tools",
    placeholder: "Find a tool",
    value: words,
  });

  function onsubmit(event) {
    event.preventDefault();
    go(to("tools", "", { q: box.value.trim() }));
  }

  return el(
    "form.search",
    { role: "search", onsubmit },
    box,
    el("button.button", { type: "submit" }, "Search"),
  );
}

export async function searchResults(query, signal) {
  let isPartial = false;
  const row = ({ path, tool }) => ({
    href: to("tools", `${path}/${tool.name}`),
    symbol: "command",
    title: `${path}/${tool.name}`,
    about: tool.description,
    aside: tool.effect && tool.effect !== "read" && badge(tool.effect),
  });

  async function load(cursor) {
    const page = await post("~search", { query, opts: { limit: 50, cursor } }, { signal });
    isPartial ||= page.partial;
    return page;
  }

  const nothing = empty(
    "No tool matches",
    "Words match as they are spelled, among the tools that this key may call.",
  );
  const hits = await paged(load, (items) => rows(items.map(row)), nothing);
  return [isPartial && notice("warn", "Some other gateways did not answer, so tools may be missing."), hits];
}
