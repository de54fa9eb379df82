// Mounting a server, and signing in to one that uses OAuth.

import { listAll, on, post, send } from "../../lib/api.js";
import { h, outsideLink } from "../../lib/dom.js";
import { go, refresh, to } from "../../lib/routes.js";
import { button, toast } from "../../parts/buttons.js";
import { ask, tell } from "../../parts/dialogs.js";
import { dependingOn, field, input, select, textarea, typed } from "../../parts/forms.js";
import { parseNamed } from "../../parts/schema-fields.js";

const KINDS = [
  ["mcp", "An MCP server"],
  ["remote", "Another gateway"],
  ["context", "A context, for notes and files"],
  ["skillhub", "A skill hub"],
  ["http", "An HTTP API"],
];
const EXAMPLE_TOOLS =
  '[{"name": "repo", "description": "Show a repository", "method": "GET", "pathTemplate": "/repos/{owner}/{name}"}]';

export const mountButton = (me) => button("Mount", () => mount(me), { look: "primary", symbol: "plus" });

async function mount(me) {
  const secrets = me.may("system/secret", "admin") ? await listAll("system/secret/list") : [];
  const kinds = {
    mcp: mcp(secrets),
    remote: remote(secrets),
    http: http(secrets),
    context: stored(),
    skillhub: stored(),
  };
  const kind = select(KINDS);
  const path = input({ required: true, placeholder: "tools/github" });
  const description = input({ required: true });
  const fields = [
    field("What to mount", kind),
    field("Path", path, "Its place in the tree. Keys are given rights by path."),
    field("Description", description, "Agents read this when they look for a tool."),
    dependingOn(kind, Object.fromEntries(Object.entries(kinds).map(([name, each]) => [name, each.fields]))),
  ];

  async function register() {
    const at = path.value
      .trim()
      .replace(/^\/|\/$/g, "")
      .toLowerCase();
    // Writing a node replaces what was there, which nobody expects of this form.
    if (await isTaken(at))
      throw new Error(`Something is already mounted at ${at}. Choose another path, or unmount it first.`);
    const config = { kind: kind.value, ...kinds[kind.value].read() };
    return post(on(at, "~register"), { path: at, kind: kind.value, description: typed(description), config });
  }

  const node = await ask("Mount", fields, "Mount", register);
  if (node?.config?.auth === "oauth")
    await authorize(node.path).catch((error) => toast(error.message, "bad"));
  if (node) go(to("tools", node.path));
}

function isTaken(path) {
  return send("GET", on(path, "~tree?depth=1")).then(
    () => true,
    (error) => (error.status === 404 ? false : Promise.reject(error)),
  );
}

function credential(secrets, ...others) {
  const choice = select([
    ["", "None"],
    ...others,
    ...secrets.map(({ name }) => [name, `The secret ${name}`]),
  ]);
  return [choice, field("Credential", choice, "A secret is sent as a bearer token. Add one under Secrets.")];
}

function mcp(secrets) {
  // No secret's name has a colon.
  const OAUTH = ":oauth";
  const url = input({ type: "url", required: true, placeholder: "https://example.com/mcp" });
  const [choice, chooser] = credential(secrets, [OAUTH, "Sign in with OAuth"]);
  const read = () => ({
    url: typed(url),
    ...(choice.value === OAUTH ? { auth: "oauth" } : { authRef: choice.value || undefined }),
  });
  return { fields: [field("URL", url), chooser], read };
}

function remote(secrets) {
  const url = input({ type: "url", required: true, placeholder: "https://eu.example.com" });
  const [choice, chooser] = credential(secrets);
  const fields = [field("URL", url, "Its host has to be allowed under Settings, Federation."), chooser];
  return { fields, read: () => ({ baseUrl: typed(url), skRef: choice.value || undefined }) };
}

function http(secrets) {
  const url = input({ type: "url", required: true, placeholder: "https://api.example.com" });
  const tools = textarea({ required: true, rows: 4, class: "mono", placeholder: EXAMPLE_TOOLS });
  const [choice, chooser] = credential(secrets);
  const fields = [
    field("URL", url),
    field("Tools, as JSON", tools, "For an OpenAPI document, use the command xwbridge mount."),
    chooser,
  ];
  return {
    fields,
    read: () => ({
      endpoint: typed(url),
      tools: parseNamed("Tools", tools.value),
      authRef: choice.value || undefined,
    }),
  };
}

const stored = () => ({ fields: [], read: () => ({ provider: "storage" }) });

export async function authorize(path) {
  const { authorizationUrl } = await post(on(path, "~authorize"));
  if (authorizationUrl) {
    const link = outsideLink(authorizationUrl, `Sign in at ${new URL(authorizationUrl).host}`);
    await tell(
      `Sign in to ${path}`,
      h(
        "p",
        "The link opens a new tab, and works for 10 minutes. Every key that may call this node will act as you.",
      ),
      h("p", link),
    );
  } else {
    toast("It is signed in.");
  }
  refresh();
}
