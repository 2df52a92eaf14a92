"""Runs a command in a sandbox from Python, and reads the report.

    python3 examples/run.py touch file
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def run(flags: list[str], command: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "report.json")
        subprocess.run(["sandbox-run", *flags, "--report", file, "--", *command], check=False)
        report: dict[str, Any] = json.loads(file.read_text())
        return report


if __name__ == "__main__":
    report = run(["--policy", "review", "--timeout", "10m", "--trace", "--quiet"], sys.argv[1:])
    if report["outcome"] == "not-started":
        sys.exit("the command never ran")
    print(f"{report['outcome']} with status {report['exitCode']}")
    for denial in report["denials"]:
        print(f"denied: {denial['access']} {denial['path']}")
