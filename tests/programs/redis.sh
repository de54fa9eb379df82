#!/bin/sh
# Installs conda-forge's Redis into .cache/programs/redis.
set -eu

version=8.8.0
mkdir -p .cache/programs
prefix=$(cd .cache/programs && pwd -P)/redis

[ "$(cat "$prefix/installed" 2>/dev/null)" = "$version" ] && exit
if ! command -v micromamba >/dev/null; then
  echo "The tests need Redis $version. Install micromamba, which fetches it, and run this again." >&2
  exit 1
fi
echo "Installing Redis $version"
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "redis-server=$version"
echo "$version" >"$prefix/installed"
