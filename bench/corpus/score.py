"""Scores snug's verdicts, lines and warnings on samples.py. Names choose some of the programs.

Usage: bench/simulate 4GiB snug run python bench/corpus/score.py [NAME...]
"""

import collections
import inspect
import os
import sys
import tempfile
from collections.abc import Callable

import torch
from samples import FITS, LEAK, PROGRAMS


def output_of(program: Callable[[], None]) -> str:
    """Each runs in a fork of this process, which has imported the libraries but used no GPU."""
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
            try:
                program()
                print(f"Verdict: {FITS}", flush=True)
            except torch.OutOfMemoryError as error:
                print(error, flush=True)
            except BaseException as error:
                print(f"Verdict: it crashed with {error!r}", flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        log.seek(0)
        return log.read()


def checks(program: Callable[[], None], deserved: str, output: str) -> dict[str, bool]:
    verdict = output.partition("Verdict:")[2].partition("\nNext")[0]
    warned = "will fill it" in output
    found = {"verdicts": deserved in verdict}
    if deserved == FITS:
        found["healthy runs without a warning"] = not warned
    if deserved == LEAK:
        source, first = inspect.getsourcelines(program)
        line = first + next(number for number, text in enumerate(source) if "# here" in text)
        found["lines"] = f"samples.py:{line}" in verdict.partition(";")[0]
        found["leaks with a warning"] = warned
    return found


def main() -> None:
    scores = collections.defaultdict(list)
    for number, (program, deserved) in enumerate(PROGRAMS):
        if sys.argv[1:] and program.__name__ not in sys.argv[1:]:
            continue
        output = output_of(program)
        for name, right in checks(program, deserved, output).items():
            scores["aside" if number % 3 == 2 else "tuning", name].append(right)
            if not right:
                verdict = output.partition("Verdict:")[2][:300]
                print(f"{program.__name__} misses in {name}:{verdict}", flush=True)
    for (part, name), results in sorted(scores.items()):
        print(f"{part:7} {name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
