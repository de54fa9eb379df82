#!/bin/sh
# Runs a command with loopback as its only network, where the machine allows that.
# The real agents that the tests start try to call home.
for flags in "--net" "--net --map-root-user"; do
  if unshare $flags ip link set lo up 2>/dev/null; then
    exec unshare $flags sh -c 'ip link set lo up && exec "$@"' sh "$@"
  fi
done
echo "No network namespace can be made here, so this runs with the network on." >&2
exec "$@"
