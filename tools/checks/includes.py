"""Checks each #include against the order of rooms. Usage, from the root: includes.py FILE..."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

BACKENDS = {"kernels/meta", "kernels/cpu", "kernels/cuda"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def read_rooms() -> list[str]:
    """The rooms, lowest first."""
    cmake = Path("CMakeLists.txt").read_text(encoding="utf-8")
    (names,) = re.findall(r"set\(TRAINER_ROOMS\s([^)]*)\)", cmake)
    return [*names.split(), "tests", "examples"]


def room_of(path: Path, rooms: list[str]) -> str | None:
    return next((room for room in rooms if path.is_relative_to(room)), None)


def faults_of(file: Path, rooms: list[str]) -> Iterator[str]:
    room = room_of(file, rooms)
    if room is None:
        yield f"{file}: is in no room; add its folder to TRAINER_ROOMS in CMakeLists.txt"
        return
    text = file.read_text(encoding="utf-8")
    if "fmt::join" in text and "#include <fmt/ranges.h>" not in text:
        yield f"{file}: uses fmt::join, which takes #include <fmt/ranges.h> since fmt 11"
    for number, line in enumerate(text.splitlines(), start=1):
        if not (include := INCLUDE.match(line)):
            continue
        beside = file.parent / include[1]
        header = Path(os.path.normpath(beside if beside.is_file() else include[1]))
        other = room_of(header, rooms)
        if other is None or other == room:
            continue
        if {room, other} <= BACKENDS:
            yield f"{file}:{number}: includes {header}, but backends share only kernels/api"
        elif rooms.index(other) > rooms.index(room):
            yield f"{file}:{number}: includes {header}, but {other} is above {room}"


def main() -> int:
    rooms = read_rooms()
    faults = [fault for name in sys.argv[1:] for fault in faults_of(Path(name), rooms)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
