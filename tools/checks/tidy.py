"""Runs clang-tidy once on each source. Usage, from the root: tidy.py BUILD_DIR JOBS FILE..."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

NVCC = re.compile(r"\bnvcc\s")
# Without it, a source that lacks an #include fails here as it would in a user's build.
PRECOMPILED = re.compile(r' -include ("[^"]*|\S*)/precompiled\.h"?')
UNKNOWN_TO_CLANG = " -fno-tree-loop-distribute-patterns"
# The commands were written for g++, and the build itself reports compiler warnings.
EXTRA_ARGUMENTS = ["--extra-arg=-w", "--extra-arg=-Qunused-arguments"]


def write_host_commands(build: Path, database: Path) -> tuple[set[Path], set[Path]]:
    """Keeps one command per source, and none of nvcc's, whose flags clang cannot read.

    Returns the sources that the host compiler builds, and those that nvcc does.
    """
    by_host = {}
    by_nvcc = set()
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        source = Path(entry["directory"], entry["file"]).resolve()
        if NVCC.search(entry["command"]):
            by_nvcc.add(source)
        elif source not in by_host:
            command = PRECOMPILED.sub("", entry["command"]).replace(UNKNOWN_TO_CLANG, "")
            by_host[source] = entry | {"command": command}
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(by_host.values())))
    return set(by_host), by_nvcc


def is_tidy(database: Path, source: Path) -> bool:
    command = ["clang-tidy-22", "--quiet", "-p", str(database), *EXTRA_ARGUMENTS, str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    sources = {Path(name).resolve() for name in sys.argv[3:] if name.endswith((".cpp", ".cu"))}
    database = build / "tidy"
    by_host, by_nvcc = write_host_commands(build, database)

    for source in sorted((sources & by_nvcc) - by_host):
        print(f"{source}: note: only nvcc checks this file")
    unbuilt = sources - by_host - by_nvcc
    for source in sorted(unbuilt):
        print(f"{source}: no target builds this; add it to one, or install the CUDA toolkit")

    largest_first = sorted(sources & by_host, key=lambda source: -source.stat().st_size)
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(partial(is_tidy, database), largest_first))
    print(f"{sum(verdicts)} of {len(verdicts)} sources are clean")
    return 0 if all(verdicts) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
