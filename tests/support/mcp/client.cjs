// Lists tools and makes one call, with an official TypeScript client. Prints what it saw as JSON.
// Usage: client.cjs v1|legacy|auto URL KEY TOOL ARGUMENTS
const [flavour, url, key, name, args] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  flavour === "v1"
    ? {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
      }
    : require("@modelcontextprotocol/client");

async function main() {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: flavour } });
  const requestInit = { headers: { Authorization: `Bearer ${key}` } };
  const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
  await client.connect(transport);
  const { tools } = await client.listTools();
  const call = { name, arguments: JSON.parse(args) };
  const result = await client.callTool(call);
  console.log(JSON.stringify({ version: transport.protocolVersion, tools: tools.map((t) => t.name), result }));
  await client.close();
}

main();
