import subprocess
import sys

from tests.cluster import REPOSITORY


def test_the_command_reference_is_what_the_commands_say_now(tmp_path):
    made = tmp_path / "commands.md"
    subprocess.run([sys.executable, REPOSITORY / "packaging/manual", "reference", made], check=True)
    kept = REPOSITORY / "docs/reference/commands.md"
    assert kept.read_text() == made.read_text(), "run `make reference`"
