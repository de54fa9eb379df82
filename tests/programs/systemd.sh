#!/bin/sh
# systemd's tools come with the system, so this only checks for them. systemd need not be running.
command -v systemd-analyze >/dev/null && exit
echo "The tests need systemd-analyze. Install your system's systemd package, and run this again." >&2
exit 1
