#!/bin/sh
# The dashboard's tests drive the system's Chromium, so this only checks for it.
command -v chromium >/dev/null && exit
echo "The tests need chromium. Install your system's chromium package, and run this again." >&2
exit 1
