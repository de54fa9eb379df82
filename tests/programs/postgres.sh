#!/bin/sh
# Installs conda-forge's PostgreSQL into .cache/programs/postgres.
set -eu

version=18.6
mkdir -p .cache/programs
prefix=$(cd .cache/programs && pwd -P)/postgres

[ "$(cat "$prefix/installed" 2>/dev/null)" = "$version" ] && exit
if ! command -v micromamba >/dev/null; then
  echo "The tests need PostgreSQL $version. Install micromamba, which fetches it, and run this again." >&2
  exit 1
fi
echo "Installing PostgreSQL $version"
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$version"
echo "$version" >"$prefix/installed"
