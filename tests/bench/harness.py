"""What the benchmark scripts share: the workloads, their files, and running commands."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parents[1]
WORKLOADS = BENCH / "workloads"
GENERATOR = WORKLOADS / "generate"
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")

STANDARD_EVENTS = 2_000_000
# For each workload, how many matches Esper 9.0.0 finds in STANDARD_EVENTS events.
STANDARD_MATCHES = {
    "threshold": 9_989,
    "fuel_theft": 17_220,
    "bumpy_road": 20_195,
    "driver_sequence": 32_286,
    "intersection": 26_311,
    "recognize": 16_470,
    "many_rules": 18_575,
}


class BenchError(Exception):
    """A measured program failed, or two runs disagree on the results."""


def execute(*command: str | int | Path) -> bytes:
    """Runs a command to its end and returns its standard output."""
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, cwd=ROOT, capture_output=True, check=True).stdout
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        stderr = error.stderr.decode(errors="replace")
        raise BenchError(f"{shlex.join(words)} failed:\n{stderr}") from error


def progress(message: str) -> None:
    """Prints a progress message on standard error."""
    print(message, file=sys.stderr)


def generated(name: str, *arguments: str | int) -> Path:
    """Runs workloads/generate with `arguments`, and returns the path of its output file, `name`.

    The file is reused until the generator changes.
    """
    path = TARGET / "bench" / name
    if not path.exists() or path.stat().st_mtime < GENERATOR.stat().st_mtime:
        progress(f"generating {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{name}.partial")
        partial.write_bytes(execute(sys.executable, GENERATOR, *arguments))
        partial.replace(path)
    return path


def rule_forms(workload: str) -> list[Path]:
    """The workload's rule files: different ways to write rules with the same matches."""
    stored = sorted(WORKLOADS.glob(f"{workload}.*epl"))
    return stored or [generated(f"{workload}.epl", workload, "rules")]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    alignment = ["---"] + ["--:"] * (len(header) - 1)
    for row in [header, alignment, *rows]:
        print(f"| {' | '.join(row)} |")
    print()
