"""Scores snug's verdicts, lines and warnings on one file of programs, or on the named ones in it.

Usage: bench/simulate 4GiB snug run python bench/corpus/score.py FILE [NAME...]
FILE is on_pytorch, by_hand or afterwards or, in the Python that has TensorFlow, on_keras or on_xla.
"""

import collections
import importlib
import inspect
import os
import signal
import sys
import tempfile

from labels import FITS, LEAK, PROGRAMS, Program

MOST_SECONDS = 300  # for a program that misses its own failure, and so never ends


def run(file: str, name: str) -> None:
    importlib.import_module(file)
    (program,) = [each for each, _ in PROGRAMS[file] if each.__name__ == name]
    signal.alarm(MOST_SECONDS)
    try:
        program()
        print(f"Verdict: {FITS}", flush=True)
    except BaseException as error:
        # PyTorch's error has the report. For the others it is in the log by now.
        print(f"{error}\nVerdict: it crashed with {error!r}", flush=True)
    os._exit(0)


def output_of(file: str, name: str) -> str:
    """Each runs in a fork of this process, which saves importing the libraries again."""
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
            if os.environ.get("KERAS_BACKEND") == "torch":  # whose import has started CUDA
                os.chdir(os.path.dirname(__file__))
                os.execl(
                    sys.executable, sys.executable, "-c", f"import score; score.run{file, name}"
                )
            run(file, name)
        os.waitpid(child, 0)
        log.seek(0)
        return log.read()


def checks(program: Program, deserved: str, output: str) -> dict[str, bool]:
    verdict = output.partition("Verdict:")[2].partition("\n")[0]
    warned = "will fill it" in output
    found = {"verdicts": deserved in verdict}
    if deserved == FITS:
        found["healthy runs without a warning"] = not warned
    if deserved == LEAK:
        source, first = inspect.getsourcelines(program)
        line = first + next(number for number, text in enumerate(source) if "# here" in text)
        found["lines"] = f"{program.__module__}.py:{line}" in verdict.partition(";")[0]
        found["leaks with a warning"] = warned
    return found


def main(file: str, *names: str) -> None:
    importlib.import_module(file)
    scores = collections.defaultdict(list)
    for number, (program, deserved) in enumerate(PROGRAMS[file]):
        if names and program.__name__ not in names:
            continue
        output = output_of(file, program.__name__)
        is_aside = number % 3 == 2 or file == "afterwards"
        for name, right in checks(program, deserved, output).items():
            scores["aside" if is_aside else "tuning", name].append(right)
            if not right:
                verdict = output.partition("Verdict:")[2][:300]
                print(f"{program.__name__} misses in {name}:{verdict}", flush=True)
    for (part, name), results in sorted(scores.items()):
        print(f"{part:7} {name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
