#!/bin/sh
# Installs Codex, OpenCode and Gemini CLI. Needs Node.js 20 or later, with npm.
set -eu

packages='@openai/codex@0.177.4 opencode-ai@1.19.5 @google/gemini-cli@0.72.0'
mkdir -p .cache/programs/node-agents
target=$(cd .cache/programs/node-agents && pwd -P)

[ "$(cat "$target/installed" 2>/dev/null)" = "$packages" ] && exit
command -v npm >/dev/null || { echo "Codex, OpenCode and Gemini CLI need Node.js 20 or later, with npm." >&2; exit 1; }
echo "Installing $packages"
npm install --prefix "$target" --save-exact --ignore-scripts --no-audit --no-fund $packages
# The only install script needed: it links OpenCode's binary for this platform into place.
node "$target/node_modules/opencode-ai/postinstall.mjs"
echo "$packages" >"$target/installed"
