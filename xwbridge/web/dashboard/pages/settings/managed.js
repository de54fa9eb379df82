// Settings whose forms come from the help of their node.

import { get, post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { refresh } from "../../lib/routes.js";
import { card, empty, rows, section, withCode } from "../../parts/blocks.js";
import { button, toast } from "../../parts/buttons.js";
import { argumentsOf, invoke, isDangerous } from "../../parts/command.js";
import { ask, tell } from "../../parts/dialogs.js";
import { markdown } from "../../parts/markdown.js";
import { readable } from "../../parts/value.js";

/** Gives the node's `description`, its commands by `name`, and `run`, which opens the form of one. */
export async function commandsOf(node, signal) {
  const help = await get(`${node}/~help`, { signal });
  const named = (name) => help.cmds.find((command) => command.name === name);

  /** What is `known` is sent without being asked for. It gives the result, or undefined if cancelled. */
  async function run(name, title, known = {}) {
    const command = named(name);
    if (!command) throw new Error(`This key may not use ${node}/${name}.`);
    const { properties } = command.inputSchema;
    const fixed = Object.fromEntries(Object.entries(known).filter(([field]) => field in properties));
    const open = Object.fromEntries(Object.entries(properties).filter(([field]) => !(field in fixed)));
    const values = argumentsOf({ inputSchema: { ...command.inputSchema, properties: open } });
    const fields = [markdown(command.h), Object.keys(open).length > 0 && values.node];
    const call = () => invoke(`${node}/${name}`, { ...values.read(), ...fixed });
    const answer = await ask(title, fields, "Confirm", call, isDangerous(command) ? "danger" : "primary");
    if (answer) refresh();
    return answer?.value;
  }

  return { description: help.node.description, named, run };
}

/** A tab that shows what the command `report` answers, and offers the commands that have `titles`. */
export function managed(report, titles) {
  return async (node, signal) => {
    const [{ description, named, run }, state] = await Promise.all([
      commandsOf(node, signal),
      post(`${node}/${report}`, {}, { signal }),
    ]);

    async function open(name) {
      const result = await run(name, titles[name], {
        expectedRevision: state.revision,
        expectedInstanceId: (await get("healthz")).instanceId,
      });
      if (result?.ok) toast("Done.");
      else if (result) tell("Result", readable(result));
    }

    const row = (name) => ({
      title: titles[name],
      about: withCode(named(name).h),
      aside: button("Open", () => open(name), { look: "small", name: titles[name] }),
    });
    const current = state.items?.length === 0 ? empty("None yet") : card(readable(state.items ?? state));
    const more =
      state.cursor && h("p.muted", `There are more. Page through them under Tools, with ${node}/${report}.`);
    return [
      markdown(`${description}.`),
      current,
      more,
      section("Change", rows(Object.keys(titles).filter(named).map(row))),
    ];
  };
}
