#!/bin/sh
# Installs conda-forge's Node.js, with npm, into .cache/programs/node.
set -eu

version=26.10.0
mkdir -p .cache/programs
prefix=$(cd .cache/programs && pwd -P)/node

# Several other scripts call this one, perhaps at once.
exec 9>"$prefix.lock"
flock 9
[ "$("$prefix/bin/node" --version 2>/dev/null)" = "v$version" ] && exit

if ! command -v micromamba >/dev/null; then
  echo "The tests need Node.js $version. Install micromamba, which fetches it, and run this again," >&2
  echo "or unpack that release from nodejs.org so that $prefix/bin/node exists." >&2
  exit 1
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "nodejs=$version"
