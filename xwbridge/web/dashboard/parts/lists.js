// Content that is fetched a page at a time, or again and again.

import { fill, h } from "../lib/dom.js";
import { sleep } from "../lib/waiting.js";
import { loading, notice } from "./blocks.js";
import { button } from "./buttons.js";

/** `load(cursor)` gives `{items, cursor}`, and `show(items)` all of them so far. */
export async function paged(load, show, nothing) {
  const [node, list, items] = [h("div.stack"), h("div"), []];
  const next = button("Show more", more);
  let cursor;

  async function more() {
    const page = await load(cursor);
    items.push(...page.items);
    cursor = page.cursor;
    fill(list, items.length ? show(items) : cursor ? h("p.muted", "Nothing so far.") : nothing);
    next.hidden = !cursor;
  }

  await more();
  return fill(node, list, next);
}

/**
 * Shows what `load` gives, and again every `pauseAfter(data)` milliseconds while the tab is visible.
 * A failure leaves the last answer up, and says so.
 */
export function live(pauseAfter, signal, load, show) {
  const [warning, content] = [h("div.outcome"), h("div.stack", loading())];
  let data, shown;

  async function update() {
    try {
      data = await load();
      // The minute is in it because times are shown as "2 min. ago".
      const state = JSON.stringify([data, new Date().getMinutes()]);
      if (state !== shown) keepingFocus(content, () => fill(content, show(data)));
      shown = state;
      fill(warning);
    } catch (error) {
      if (!shown) fill(content);
      if (!warning.firstChild)
        fill(warning, notice("warn", error.message, shown && " What is shown may be out of date."));
    }
  }

  async function keepUp() {
    while (!signal.aborted) {
      if (!(shown && document.hidden)) await update();
      await sleep(pauseAfter(data), signal);
    }
  }

  keepUp();
  return Object.assign(h("div.stack", warning, content), { update });
}

function keepingFocus(node, redraw) {
  const controls = () => [...node.querySelectorAll("a, button")];
  const name = (control) => control.href ?? control.ariaLabel ?? control.textContent;
  const focused = controls().find((control) => control === document.activeElement);
  redraw();
  if (focused)
    controls()
      .find((control) => name(control) === name(focused))
      ?.focus({ preventScroll: true });
}

/** `live`, for a listing: "Show more" adds a page to those that are fetched each time. */
export function livePages(milliseconds, signal, load, show, nothing) {
  let wanted = 1;

  async function loadAll() {
    let [items, cursor] = [[], undefined];
    for (let number = 0; number < wanted && (cursor || !number); number++) {
      const page = await load(cursor);
      [items, cursor] = [items.concat(page.items), page.cursor];
    }
    return { items, hasMore: Boolean(cursor) };
  }

  function more() {
    wanted += 1;
    return node.update();
  }

  const node = live(
    () => milliseconds,
    signal,
    loadAll,
    ({ items, hasMore }) => [
      items.length ? show(items) : !hasMore && nothing,
      hasMore && button("Show more", more),
    ],
  );
  return node;
}
