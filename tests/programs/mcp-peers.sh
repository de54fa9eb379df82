#!/bin/sh
# Installs the official MCP TypeScript clients, the reference server and the conformance suite.
set -eu

scope=@modelcontextprotocol
packages="$scope/client@2.6.0 $scope/sdk@1.32.3 $scope/server-everything@2026.8.31 $scope/conformance@0.2.0-alpha.12"
mkdir -p .cache/programs/mcp-peers
target=$(cd .cache/programs/mcp-peers && pwd -P)

tests/programs/node.sh
[ "$(cat "$target/installed" 2>/dev/null)" = "$packages" ] && exit
command -v npm >/dev/null || { echo "The MCP test peers need npm." >&2; exit 1; }
echo "Installing $packages"
npm install --prefix "$target" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error $packages
echo "$packages" >"$target/installed"
