import subprocess
import sys

import pytest

from tests import demo
from tests.support import ROOT


@pytest.mark.slow
def test_the_demo_shows_an_answer_and_a_file():
    shown = subprocess.run([sys.executable, "-m", "tests.demo"], cwd=ROOT, capture_output=True, text=True)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert demo.ANSWER in shown.stdout
    assert all(line in shown.stdout for line in demo.HAIKU.splitlines())
