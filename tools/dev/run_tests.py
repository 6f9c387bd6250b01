"""`./dev test`: the C++ tests through Bazel, then the tests of the command through pytest.

Arguments that start with // are Bazel targets, for which `--config=NAME` picks a configuration of
.bazelrc; any others go to pytest. After `--pypi`, pytest runs in the environment $QATC_PYPI alone.
With no arguments it runs in both.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

PROGRAMS = [
    "//tools:qatc",
    "//examples/...",
    "//tools/benchmarks/...",
    "//tests/fuzz:many_commands",
]
# These need nothing of torch.jit, which PyPI's PyTorch lacks.
ON_ANY_PYTORCH = ["tests/python", "tests/tools/test_export_meaning.py"]
IN_PARALLEL = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
# The configurations of .bazelrc, and what runs in each.
CONFIGURATIONS = {
    "asan": [
        "//tests/runtime:all",
        "//tests/runtime/kernels:native_test",
        "//tests/fuzz:damage_test",
    ],
    "tsan": ["//tests/runtime:all"],
    "arm": ["//tests/runtime:all", "//tests/runtime/kernels:native_test"],
}


def count(report: Path) -> Counter[str]:
    """Passed and failed cases in a JUnit file."""
    cases = ElementTree.parse(report).iter("testcase")
    outcomes = ({child.tag for child in case} for case in cases)
    return Counter(
        "failed" if tags & {"failure", "error"} else "passed"
        for tags in outcomes
        if "skipped" not in tags
    )


def run(command: list[str], reports: list[Path]) -> Counter[str]:
    """Runs a test command. One that fails without a failed case, as a broken build does, counts."""
    succeeded = subprocess.run(command, check=False).returncode == 0
    total = sum((count(report) for report in reports if report.exists()), Counter[str]())
    if not succeeded:
        total["failed"] = max(total["failed"], 1)
    return total


def bazel_tests(patterns: list[str], config: str | None = None) -> Counter[str]:
    query = f"tests(set({' '.join(patterns)})) except attr(tags, manual, //...)"
    labels = subprocess.check_output(["bazel", "query", query], text=True).split()
    logs = f"bazel-{config}-testlogs" if config else "bazel-testlogs"
    reports = [Path(logs, label[2:].replace(":", "/"), "test.xml") for label in labels]
    flags = [f"--config={config}"] if config else []
    return run(["bazel", "test", "--keep_going", *flags, *patterns], reports)


def pytest(python: Path, arguments: list[str]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "pytest.xml")
        command = [str(python), "-m", "pytest", "-q", f"--junitxml={report}", *arguments]
        return run(command, [report])


def pypi_tests(arguments: list[str]) -> Counter[str]:
    has_paths = any(Path(argument.partition("::")[0]).exists() for argument in arguments)
    python = Path(os.environ["QATC_PYPI"], "bin", "python")
    return pytest(python, arguments if has_paths else ON_ANY_PYTORCH + arguments)


def command_tests(arguments: list[str]) -> Counter[str]:
    if subprocess.run(["bazel", "build", *PROGRAMS], check=False).returncode != 0:
        return Counter(failed=1)
    if arguments[:1] == ["--pypi"]:
        return pypi_tests(arguments[1:])
    if arguments:
        return pytest(Path(sys.executable), arguments)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        if subprocess.run(["./dev", "wheel", folder], check=False).returncode != 0:
            return Counter(failed=1)
        os.environ["QATC_WHEELS"] = folder
        # The runs share the cores, so PyTorch's idle threads must not spin on them.
        os.environ["OMP_WAIT_POLICY"] = "passive"
        beside = pool.submit(pypi_tests, [])
        return pytest(Path(sys.executable), IN_PARALLEL) + beside.result()


def main(arguments: list[str]) -> int:
    targets = [argument for argument in arguments if argument.startswith("//")]
    configs = [argument for argument in arguments if argument.startswith("--config=")]
    others = [argument for argument in arguments if argument not in targets + configs]
    total = Counter[str]()
    if targets or not arguments:
        total += bazel_tests(
            targets or ["//..."], configs[0].partition("=")[2] if configs else None
        )
    if not arguments:
        for config, patterns in CONFIGURATIONS.items():
            total += bazel_tests(patterns, config)
    if others or not arguments:
        total += command_tests(others)
    print(f"tests: {total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
