#!/bin/sh
# Installs conda-forge's SeaweedFS, the tests' S3 server, into .cache/programs/seaweedfs.
set -eu

version=4.18
mkdir -p .cache/programs
prefix=$(cd .cache/programs && pwd -P)/seaweedfs
ls "$prefix"/conda-meta/seaweedfs-$version-*.json >/dev/null 2>&1 && exit

if ! command -v micromamba >/dev/null; then
  echo "The S3 tests need SeaweedFS $version. Install micromamba, which fetches it, and run this again." >&2
  exit 1
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "seaweedfs=$version"
