// The only way that the dashboard makes elements. A child that is not a node becomes text.

const SVG = "http://www.w3.org/2000/svg";

/** An element from a "tag.class.class" and its children. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return fill(node, ...children);
}

/** The same with attributes, of which `on…` are listeners. It is apart from `h` so that data can never pass for attributes. */
export function el(spec, attributes, ...children) {
  return configure(h(spec, ...children), attributes);
}

export function svg(tag, attributes, ...children) {
  return configure(fill(document.createElementNS(SVG, tag), ...children), attributes);
}

/** Replaces the children. Arrays are flattened, and null, undefined and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child != null && child !== false) node.append(asText(child));
  }
  return node;
}

/** Makes `node` like `model`, and leaves what is already alike in place, with its layout and any selection in it. */
export function morph(node, model) {
  if (node.isEqualNode(model)) return;
  if (node instanceof Text && model instanceof Text && model.data.startsWith(node.data)) {
    node.appendData(model.data.slice(node.length));
  } else if (node.cloneNode().isEqualNode(model.cloneNode())) {
    const [had, wanted] = [[...node.childNodes], [...model.childNodes]];
    wanted.forEach((child, index) => (had[index] ? morph(had[index], child) : node.append(child)));
    for (const child of had.slice(wanted.length)) child.remove();
  } else {
    node.replaceWith(model);
  }
}

function asText(value) {
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function configure(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "value") node.value = value;
    else node.setAttribute(name, value === true ? "" : asText(value));
  }
  return node;
}

let ids = 0;

export function uniqueId() {
  return `e${++ids}`;
}

/** A link to an address that someone else wrote. Any other scheme than these stays text. */
export function outsideLink(address, ...children) {
  const url = URL.parse(address);
  if (!["https:", "http:", "mailto:"].includes(url?.protocol)) return h("span", children);
  return el("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, children);
}
