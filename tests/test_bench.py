import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_benchmarks_print_one_table_of_what_was_asked_for():
    options = [
        "--small",
        "--rounds",
        "1",
        "--only",
        "burst_delta",
        "routing_ws",
        "transfer",
        "openclaw_paced",
        "device_call",
    ]
    printed = subprocess.check_output([sys.executable, "-m", "bench", *options], cwd=ROOT, text=True)

    headings, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in printed.splitlines()
    )
    assert headings == ["Workload", "Size", "Ours", "Compared with", "Ratio", "Target", "Met", "Floor"]
    assert [row[0] for row in rows] == [
        *("burst_delta", "routing_ws", "openclaw_paced"),
        *("upload", "upload_with_checksum", "download", "transfer_memory", "device_call"),
    ]
    assert all(float(row[4]) >= 0 for row in rows)
    assert float(rows[0][7]) > 0
