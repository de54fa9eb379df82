#!/bin/sh
# Installs xwbridge twice, as a user would, into .cache/programs/packages:
#   wheel   a wheel of the work tree, on the oldest dependencies that setup.cfg allows
#   git     the last commit, from its git URL, on the dependencies in the lock file
set -eu

mkdir -p .cache/programs/packages
target=$(cd .cache/programs/packages && pwd -P)

# Usage: install NAME CONSTRAINTS SOURCE. Dependencies stay for as long as the constraints do.
install() {
  venv=$target/$1
  if [ "$(cat "$venv/constraints" 2>/dev/null)" != "$2" ]; then
    "${PYTHON:-python3}" -m venv --clear "$venv"
    echo "$2" >"$venv/constraints"
  fi
  "$venv/bin/pip" uninstall --quiet --quiet --yes xwbridge
  "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint "$venv/constraints" "$3"
}

echo "Installing xwbridge from a wheel and from git"
rm -rf "$target/dist"
.venv/bin/python -m build --outdir "$target/dist" >"$target/build.log" 2>&1 || { cat "$target/build.log" >&2; exit 1; }
oldest=$(sed -nE '/^install_requires/,/^$/ s/^ +([a-z0-9-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg)
install wheel "$oldest" "$target"/dist/*.whl
install git "$(cat requirements.lock)" "git+file://$PWD@$(git rev-parse HEAD)"
