import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def difftree_program():
    sibling_path = Path(sys.executable).with_name("difftree")
    return str(sibling_path) if sibling_path.exists() else shutil.which("difftree")


@pytest.fixture
def run(difftree_program, tmp_path):
    """Run the command in tmp_path, and assert its exit code."""

    def run_command(*arguments, code=0, stdin=None):
        result = subprocess.run(
            [difftree_program, *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run_command
