// What callers have learned about a node or a tool.

import { get, on, post, send } from "../../lib/api.js";
import { el, fill, h } from "../../lib/dom.js";
import { problem, section, when } from "../../parts/blocks.js";
import { button } from "../../parts/buttons.js";
import { ask, confirm } from "../../parts/dialogs.js";
import { field, input, textarea } from "../../parts/forms.js";

export async function feedback(path, may, signal) {
  const route = on(path, "~feedback");
  const list = h("div");

  async function reload() {
    try {
      const { items } = await get(route, { signal });
      fill(
        list,
        items.length ? h("ul.card.rows", items.map(entry)) : h("p.muted", "Nobody has left any yet."),
      );
    } catch (error) {
      fill(list, problem(error));
    }
  }

  function entry({ id, title, by, at, score }) {
    const own = `${route}/${encodeURIComponent(id)}`;
    const detail = h("p.detail");
    const read = () =>
      get(own).then(
        (whole) => fill(detail, whole.detail),
        (error) => fill(detail, problem(error)),
      );
    const vote = (way) =>
      button("", () => post(own, { vote: way }).then(reload), {
        look: "quiet",
        symbol: way,
        name: `Vote ${way}: ${title}`,
      });
    const remove = () =>
      confirm("Remove this feedback?", title, "Remove", () => send("DELETE", own)).then(reload);
    const summary = h("summary", h("span.title", title), h("span.about", `${by} · `, when(at)));
    const tally = h("span.score", h("span.unseen", "Score "), score);
    const aside = h(
      "span.aside",
      may("call") ? [vote("up"), tally, vote("down")] : tally,
      may("admin") && button("", remove, { look: "quiet", symbol: "close", name: `Remove: ${title}` }),
    );
    return h("li.row", el("details.text", { ontoggle: read }, summary, detail), aside);
  }

  function add() {
    const [title, detail] = [
      input({ required: true, maxlength: 80 }),
      textarea({ required: true, maxlength: 500, rows: 3 }),
    ];
    const fields = [
      field("Title", title, "Others, and their agents, see it in the help."),
      field("Detail", detail),
    ];
    return ask("Leave feedback", fields, "Submit", () =>
      post(route, { title: title.value, detail: detail.value }),
    ).then(reload);
  }

  await reload();
  return section("Feedback", list, may("call") && button("Leave feedback", add, { look: "small" }));
}
