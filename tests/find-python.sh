#!/bin/sh
# Prints a Python that can make a virtual environment, or says in one line what to install.
# Usage: find-python.sh [NEWEST]. With 13, for Hermes, only 3.11 to 3.13 will do. $PYTHON is tried first.
newest=${1:-99}
wanted="Python 3.11 or later is needed"
[ $# = 0 ] || wanted="Hermes, the agent that the demo and the tests run, needs Python 3.11 to 3.$newest"
problem="$wanted. Install one, or name it: make PYTHON=/path/to/python3"

for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
  "$python" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $newest))" 2>/dev/null || continue
  "$python" -c "import ensurepip, venv" 2>/dev/null && echo "$python" && exit
  problem="$python lacks its venv module. On Debian or Ubuntu: sudo apt install $(basename "$python")-venv"
done
echo "$problem" >&2
exit 1
