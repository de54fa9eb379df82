#!/bin/sh
# Installs one OpenClaw release for each gateway protocol into .cache/programs/openclaw/RELEASE.
set -eu

tests/programs/node.sh
programs=$(cd .cache/programs && pwd -P)
PATH=$programs/node/bin:$PATH

for release in 2026.9.6 2026.5.2; do
  prefix=$programs/openclaw/$release
  [ -f "$prefix/installed" ] && continue
  npm install --prefix "$prefix" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error "openclaw@$release"
  touch "$prefix/installed"
done
