#!/bin/sh
# Installs conda-forge's Caddy into .cache/programs/caddy.
set -eu

version=2.11.2
mkdir -p .cache/programs
prefix=$(cd .cache/programs && pwd -P)/caddy

[ "$(cat "$prefix/installed" 2>/dev/null)" = "$version" ] && exit
if ! command -v micromamba >/dev/null; then
  echo "The tests need Caddy $version. Install micromamba, which fetches it, and run this again." >&2
  exit 1
fi
echo "Installing Caddy $version"
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "caddy=$version"
echo "$version" >"$prefix/installed"
