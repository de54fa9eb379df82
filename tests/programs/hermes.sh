#!/bin/sh
# Installs Hermes, a real ACP agent that needs only Python (3.11 to 3.13).
set -eu

package='hermes-agent[acp,mcp]==0.19.0'
mkdir -p .cache/programs/hermes
target=$(cd .cache/programs/hermes && pwd -P)

[ "$(cat "$target/installed" 2>/dev/null)" = "$package" ] && exit
echo "Installing $package"
"${PYTHON:-python3}" -m venv --clear "$target"
"$target/bin/pip" install --quiet --disable-pip-version-check "$package"
echo "$package" >"$target/installed"
