"""Run clang-tidy on each unity file. Usage: python tidy.py BUILD_DIRECTORY"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def main(build: Path) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    # Kernels are listed once per instruction set, and nanobind lists its own files.
    excluded = re.compile("site-packages|nanobind-static|kernels_(sse2|avx512)")
    project_entries = [entry for entry in entries if not excluded.search(entry["file"])]
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(project_entries))
    jobs = str(len(os.sched_getaffinity(0)))
    command = ["run-clang-tidy-22", "-quiet", "-hide-progress", "-j", jobs, "-p", str(database)]
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
