import { routeIn, send } from "../../lib/api.js";
import { save } from "../../lib/files.js";
import { bytes } from "../../lib/format.js";
import { rows } from "../../parts/blocks.js";
import { button } from "../../parts/buttons.js";

export function artifacts(files) {
  const row = (file) => ({
    title: file.relativePath,
    about: bytes(file.sizeBytes),
    aside: button("Download", async () => save(await contentOf(file), file.label), {
      look: "small",
      symbol: "download",
      name: `Download ${file.relativePath}`,
    }),
  });
  return rows(files.map(row));
}

async function contentOf({ content, encoding, downloadUrl }) {
  if (downloadUrl) return (await send("GET", routeIn(downloadUrl, "api/artifacts/"))).blob();
  return encoding === "base64"
    ? Uint8Array.from(atob(content), (character) => character.charCodeAt(0))
    : content;
}
