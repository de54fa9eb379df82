#!/bin/sh
# Installs the programs that the benchmarks run beside the daemon into .cache/programs/bench-peers.
set -eu

from_npm='stdio-to-ws@0.2.0 supergateway@4.0.0'
from_pypi='mcp-contextforge-gateway==1.0.7.post20260921'
from_debian=websocketd
mkdir -p .cache/programs/bench-peers
target=$(cd .cache/programs/bench-peers && pwd -P)

tests/programs/node.sh
[ "$(cat "$target/installed" 2>/dev/null)" = "$from_npm $from_pypi $from_debian" ] && exit
command -v apt-get >/dev/null || { echo "$from_debian comes from Debian, so this needs apt-get." >&2; exit 1; }
echo "Installing $from_npm $from_pypi $from_debian"

PATH=$target/../node/bin:$PATH npm install --prefix "$target" --save-exact --ignore-scripts --no-audit --no-fund \
  --loglevel=error $from_npm
(cd "$target" && apt-get download -qq $from_debian && dpkg-deb --extract "$from_debian"_*.deb debian && rm ./*.deb)
"${PYTHON:-python3}" -m venv --clear "$target/venv"
"$target/venv/bin/pip" install --quiet --disable-pip-version-check "$from_pypi"
echo "$from_npm $from_pypi $from_debian" >"$target/installed"
