import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, number } from "../lib/format.js";
import { go, to } from "../lib/routes.js";
import { badge, card, empty, header, table } from "../parts/blocks.js";
import { field, form, input, select, typed } from "../parts/forms.js";
import { paged } from "../parts/lists.js";

const COLUMNS = {
  Time: (entry) => h("span.whole", moment(entry.at)),
  Who: (entry) => [h("span.whole", entry.owner), entry.via && h("div.muted", `via ${entry.via}`)],
  What: (entry) => [
    h("code", entry.target || entry.action),
    h("div.muted", [entry.action, entry.subject, entry.decision].filter(Boolean).join(" · ")),
  ],
  Outcome: (entry) => [badge(entry.outcome), h("div.muted", `${number(entry.milliseconds)} ms`)],
  Request: (entry) => h("code.muted.whole", entry.requestId),
};

export async function auditPage({ query, signal }) {
  const text = (name, placeholder) => input({ placeholder, value: query.get(name) });
  const filters = {
    owner: text("owner", "user:ann"),
    prefix: text("prefix", "tools/github"),
    requestId: text("requestId"),
    only: select(
      [
        ["", "Everything"],
        ["changes", "Changes"],
        ["refusals", "Refusals"],
      ],
      query.get("only"),
    ),
  };
  const chosen = () =>
    Object.fromEntries(Object.entries(filters).map(([name, control]) => [name, typed(control)]));
  const { only, ...exact } = chosen();
  const asked = {
    ...exact,
    ...{ changes: { changes: true }, refusals: { outcome: "permission_denied" } }[only],
  };
  const load = (cursor) => post("system/audit/list", { ...asked, opts: { cursor } }, { signal });
  const fields = [
    field("Owner", filters.owner),
    field("At or under", filters.prefix),
    field("Request id", filters.requestId),
    field("Show", filters.only),
  ];
  const search = form(fields, "Filter", () => go(to("audit", "", chosen())), { look: "plain" });
  search.classList.add("inline");
  return [
    header("Audit trail", "Who called what, and how it ended. It holds no arguments, prompts or results."),
    card(search),
    await paged(load, (entries) => table(COLUMNS, entries), empty("No entry matches")),
  ];
}
