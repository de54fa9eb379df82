// Settings whose forms come from the help of their node.

import { get, post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { refresh } from "../../lib/routes.js";
import { card, rows, section, withCode } from "../../parts/blocks.js";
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
  async function run(name, title, known = {}, preset = {}) {
    const command = named(name);
    if (!command) throw new Error(`This key may not use ${node}/${name}.`);
    const { properties } = command.inputSchema;
    const fixed = Object.fromEntries(Object.entries(known).filter(([field]) => field in properties));
    const open = Object.fromEntries(Object.entries(properties).filter(([field]) => !(field in fixed)));
    const values = argumentsOf({ inputSchema: { ...command.inputSchema, properties: open } }, preset);
    const fields = [markdown(command.h), Object.keys(open).length > 0 && values.node];
    const call = () => invoke(`${node}/${name}`, { ...values.read(), ...fixed });
    const answer = await ask(title, fields, "Confirm", call, isDangerous(command) ? "danger" : "primary");
    if (answer) refresh();
    return answer?.value;
  }

  return { description: help.node.description, named, run };
}

/** A tab that shows a node's `status`, and offers the commands that have `titles`. Their forms start from `presetOf(status)`. */
export function managed(titles, presetOf = () => ({})) {
  return async (node, signal) => {
    const [{ description, named, run }, state] = await Promise.all([
      commandsOf(node, signal),
      post(`${node}/status`, {}, { signal }),
    ]);

    async function open(name) {
      const { instanceId } = await get("healthz");
      const known = { expectedRevision: state.revision, expectedInstanceId: instanceId };
      const result = await run(name, titles[name], known, presetOf(state));
      if (result?.ok) toast("Done.");
      else if (result) tell("Result", readable(result));
    }

    const row = (name) => ({
      title: titles[name],
      about: withCode(named(name).h),
      aside: button("Open", () => open(name), { look: "small", name: titles[name] }),
    });
    return [
      markdown(`${description}.`),
      card(readable(state)),
      section("Change", rows(Object.keys(titles).filter(named).map(row))),
    ];
  };
}
