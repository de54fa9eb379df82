// One command: its form, and what it answered.

import { fill, h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { badge, card, empty, notice, section } from "../../parts/blocks.js";
import { argumentsOf, invoke, isDangerous } from "../../parts/command.js";
import { confirm } from "../../parts/dialogs.js";
import { field, form, select } from "../../parts/forms.js";
import { verbatim } from "../../parts/value.js";

const DELIVERIES = [
  ["realtime", "Now"],
  ["fallback", "Now, or queue it if the device is away"],
  ["mailbox", "Queue it"],
];

export function commandView(path, command, may) {
  const schemas = [
    ["Input schema", command.inputSchema],
    ["Output schema", command.outputSchema],
    ["Returns", command.returns],
  ];
  return [
    may(command.scope)
      ? caller(path, command)
      : empty("This key may not call it", `That needs ${command.scope} on its node.`),
    h(
      "div.reference",
      schemas.map(([title, value]) => value != null && h("details", h("summary", title), verbatim(value))),
    ),
  ];
}

function caller(path, command) {
  const values = argumentsOf(command);
  const delivery = { both: select(DELIVERIES), mailbox: select(DELIVERIES.slice(-1)) }[command.delivery];
  const answer = h("div.outcome");

  async function call() {
    const given = values.read();
    const began = performance.now();
    const { value, isQueued, isFailure } = await invoke(
      path,
      delivery?.value ? { ...given, "~delivery": delivery.value } : given,
    );
    const shown = [
      isQueued && notice("plain", "It is in the device's mailbox. Follow it under Devices."),
      isFailure && notice("bad", "The tool reported a failure."),
      verbatim(value),
    ];
    fill(
      answer,
      section("Result", shown, h("span.muted", `${number(Math.round(performance.now() - began))} ms`)),
    );
    answer.scrollIntoView({ block: "nearest" });
  }

  function submit() {
    fill(answer);
    return isDangerous(command)
      ? confirm(`Call ${path}?`, "What it does may not be possible to undo.", "Call", call)
      : call();
  }

  const fields = [values.node, delivery?.value && field("Delivery", delivery)];
  return [
    section(
      "Arguments",
      card(form(fields, "Call", submit, { beside: values.toggle })),
      command.effect && badge(command.effect),
    ),
    answer,
  ];
}
