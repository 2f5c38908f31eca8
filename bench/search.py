"""Looks for programs on which snug loses to PyTorch's allocators, and shrinks each that it finds.

Run it on the simulator: bench/simulate 256GiB python bench/search.py FIRST_SEED COUNT
"""

import argparse
import dataclasses
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import memory_use
from programs import phases
from programs.phases import Phase

SHORTEST = 1 / 8


def losses_on(seed: int, program: list[Phase]) -> dict[str, str]:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(phases.trace(seed, program))
        file.flush()
        peers = memory_use.measure_peers(Path(file.name), memory_use.PYTORCHS)
        return memory_use.losses(peers | memory_use.measure_snug(Path(file.name), peers))


def _simpler(program: list[Phase]) -> Iterator[list[Phase]]:
    for index in range(len(program)):
        rest = program[:index] + program[index + 1 :]
        if any(phase.kind != "drop" for phase in rest):
            yield rest
    if any(phase.stream for phase in program):
        yield [dataclasses.replace(phase, stream=0) for phase in program]
    for index, phase in enumerate(program):
        if phase.kind not in ("drop", "fill") and phase.length > SHORTEST:
            shorter = dataclasses.replace(phase, length=phase.length / 2)
            yield [*program[:index], shorter, *program[index + 1 :]]


def shrink(program: list[Phase], still_loses: Callable[[list[Phase]], bool]) -> list[Phase]:
    while simpler := next(filter(still_loses, _simpler(program)), None):
        program = simpler
    return program


def report(seed: int, shrinks: bool, folder: Path | None) -> bool:
    """Prints the program of this seed if snug loses on it."""
    program = phases.compose(seed)
    found = losses_on(seed, program)
    if not found:
        return False
    if shrinks:
        program = shrink(program, lambda each: bool(found.keys() & losses_on(seed, each).keys()))
    words = " ".join(f"{each.kind}@{each.stream}*{each.length:g}" for each in program)
    print(f"seed {seed}: {losses_on(seed, program) if shrinks else found}: {words}", flush=True)
    if folder:
        (folder / f"{seed}.trace").write_text(phases.trace(seed, program))
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="for the losing traces")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.count)
    lost = sum(report(seed, not given.no_shrink, given.save) for seed in seeds)
    print(f"snug loses on {lost} of {given.count} programs")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
