// Controls for a JSON Schema. An editor is `{node, read}`, and `read` gives undefined where nothing was entered.

import { el, h } from "../lib/dom.js";
import { isObject, parseExactly, pretty } from "../lib/json.js";
import { withCode } from "./blocks.js";
import { button } from "./buttons.js";
import { field, input, secretArea, select, textarea } from "./forms.js";

// An upstream writes the schema, and its references may loop or multiply. What is past these is typed as JSON.
const MAX_DEPTH = 5;
const MAX_FIELDS = 300;

const LINE_CHARACTERS = 300;
const SECRET = /(secret|password|token|apikey|api_key|secretaccesskey|private_?key)$/i;
const JSON_NUMBER = "\\s*-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+\\-]?\\d+)?\\s*";
const JSON_INTEGER = "\\s*-?(0|[1-9]\\d*)\\s*";

/** The editor of a command's arguments, or null if the schema names none or too many. */
export function argumentsEditor(root, value) {
  const schema = simplified(root, root);
  if (!isObject(schema.properties) || Object.keys(schema.properties).length > MAX_FIELDS) return null;
  return members(schema, { root, budget: { fields: MAX_FIELDS }, depth: 0, required: true, value });
}

/** Follows local references, and takes `X or null` for X. */
function simplified(schema, root, hops = 0) {
  if (!isObject(schema) || hops > MAX_DEPTH) return {};
  const { $ref, anyOf, oneOf, allOf, ...rest } = schema;
  const offered = [anyOf ?? oneOf ?? allOf ?? []].flat();
  const choices = offered.filter((choice) => choice?.type !== "null");
  rest.nullable ||= choices.length < offered.length || [rest.type].flat().includes("null");
  const target = typeof $ref === "string" ? pointedAt($ref, root) : choices.length === 1 && choices[0];
  if (target) {
    const inner = simplified(target, root, hops + 1);
    return { ...inner, ...rest, nullable: inner.nullable || rest.nullable };
  }
  const types = [rest.type].flat().filter((type) => type !== "null");
  return { ...rest, type: types.length === 1 ? types[0] : undefined };
}

function pointedAt(reference, root) {
  const [start, ...steps] = reference.split("/");
  return (
    start === "#" &&
    steps.reduce((node, step) => node?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root)
  );
}

/** `place` has the `name`, the `value` to start with, whether it is `required`, and how deep it is. */
function editor(given, place) {
  const schema = simplified(given, place.root);
  const names = isObject(schema.properties) ? Object.keys(schema.properties) : [];
  const hasRoom = place.depth < MAX_DEPTH && names.length < place.budget.fields;
  if (Array.isArray(schema.enum) && schema.enum.length <= MAX_FIELDS)
    return choice(schema, place, schema.enum);
  if (schema.type === "boolean") return choice(schema, place, [true, false]);
  if (schema.type === "string") return text(schema, place);
  if (schema.type === "integer" || schema.type === "number") return numeric(schema, place);
  if (hasRoom && names.length) return grouped(schema, place, members(schema, place));
  if (hasRoom && schema.type === "array" && isObject(schema.items))
    return grouped(schema, place, list(schema, place));
  return json(schema, place);
}

function members(schema, place) {
  const needed = new Set([schema.required].flat());
  const properties = Object.entries(schema.properties);
  place.budget.fields -= properties.length;
  const editors = properties.map(([name, inner]) => {
    const value = isObject(place.value) && Object.hasOwn(place.value, name) ? place.value[name] : undefined;
    return [
      name,
      editor(inner, {
        ...place,
        name,
        value,
        depth: place.depth + 1,
        required: place.required && needed.has(name),
      }),
    ];
  });
  return {
    node: h(
      "div.fields",
      editors.map(([, each]) => each.node),
    ),
    read() {
      const entered = editors
        .map(([name, each]) => [name, each.read()])
        .filter(([, value]) => value !== undefined);
      return entered.length || place.required ? Object.fromEntries(entered) : undefined;
    },
  };
}

function list(schema, place) {
  const [items, editors] = [h("div.fields"), new Set()];
  let added = 0;

  function add(value) {
    const name = `${place.name} ${++added}`;
    const each = editor(schema.items, {
      ...place,
      name,
      value,
      depth: place.depth + 1,
      required: true,
      isItem: true,
    });
    const line = h(
      "div.item",
      each.node,
      button("", remove, { look: "quiet", symbol: "close", name: `Remove ${name}` }),
    );
    function remove() {
      editors.delete(each);
      line.remove();
      another.focus();
    }
    editors.add(each);
    items.append(line);
    return line;
  }

  const addAndFocus = () => add().querySelector("input, select, textarea, button").focus();
  const another = button("Add", addAndFocus, { look: "small", symbol: "plus", name: `Add to ${place.name}` });
  const wasGiven = Array.isArray(place.value);
  if (wasGiven) place.value.forEach((value) => add(value));
  const read = () =>
    editors.size || place.required || wasGiven ? [...editors].map((each) => each.read()) : undefined;
  return { node: h("div.fields", items, another), read };
}

function grouped(schema, place, { node, read }) {
  return {
    node: h("fieldset", h("legend", caption(place)), schema.description && h("p.hint", hintOf(schema)), node),
    read,
  };
}

const caption = ({ name, required, isItem }) => [
  h("code", name),
  required && !isItem && el("span.needed", { "aria-hidden": "true" }, "required"),
];

const hintOf = ({ description }) => description && withCode(spelled(description));

const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function labelled(schema, place, control, read) {
  const ifEmpty = place.required && schema.nullable ? null : undefined;
  control.required = place.required && !schema.nullable;
  if (schema.default !== undefined) control.placeholder = spelled(schema.default);
  const node = field(caption({ ...place, required: control.required }), control, hintOf(schema));
  return { node, read: () => (control.value === "" ? ifEmpty : read(control.value)) };
}

function choice(schema, place, values) {
  const options = values.map((value, index) => [String(index), spelled(value)]);
  const unset = schema.default === undefined ? "" : `Default: ${spelled(schema.default)}`;
  const chosen = values.findIndex((value) => JSON.stringify(value) === JSON.stringify(place.value));
  const control = select([["", unset], ...options], String(chosen));
  return labelled(schema, place, control, (index) => values[index]);
}

function text(schema, place) {
  const isSecret = schema.format === "password" || schema.writeOnly || SECRET.test(place.name);
  const isLine =
    (schema.format || schema.pattern || schema.maxLength <= LINE_CHARACTERS) && !/\n/.test(place.value);
  const control = isSecret ? secretArea() : isLine ? input() : textarea({ rows: 1 });
  control.value = typeof place.value === "string" ? place.value : "";
  if (schema.format === "date-time") control.placeholder = "2030-01-31T09:00:00Z";
  return labelled(schema, place, control, (entered) => entered);
}

function numeric(schema, place) {
  const [pattern, title] =
    schema.type === "integer" ? [JSON_INTEGER, "A whole number"] : [JSON_NUMBER, "A number"];
  const control = input({ pattern, title, value: JSON.stringify(place.value) });
  return labelled(schema, place, control, (entered) => parseNamed(place.name, entered));
}

function json(schema, place) {
  const control = textarea({ rows: 2, class: "mono", placeholder: "JSON", value: pretty(place.value) });
  return labelled(schema, place, control, (entered) => parseNamed(place.name, entered));
}

export function parseNamed(name, entered) {
  try {
    return parseExactly(entered);
  } catch (error) {
    throw new Error(`${name}: this is not valid JSON. ${error.message}`);
  }
}
