"""The `snug` command. Only the chosen subcommand is imported, since `snug run` must start fast."""

import argparse
import os
import re
import signal
import sys
from importlib import import_module

from snugalloc.errors import UserError

COMMANDS = {
    "run": "run a command with its frameworks' GPU memory coming from snug",
    "measure": "run a command, past the card's size if need be, and say how much it needs",
    "doctor": "check the driver, the devices and the frameworks, and prepare snug for them",
    "report": "say how much memory a recorded run needed, and what for",
    "replay": "play an allocation trace on the GPU, or on a simulated one if there is none",
}


def _suggestion(typed: str, known: list[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(typed.partition("=")[0].lower(), known, 1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def _parse(words: list[str]) -> argparse.Namespace:
    if words == ["--version"]:
        from importlib.metadata import version

        print(f"snug {version('snugalloc')}")
        sys.exit(0)
    parser = argparse.ArgumentParser(prog="snug", description="A CUDA caching allocator.")
    parser.add_argument("--version", action="store_true", help="print snug's version and exit")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    chosen = parser
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            import_module(f"snugalloc.cli.{name}").add_arguments(chosen := command)
    if words and chosen is parser:
        known = [*COMMANDS, "--help", "--version"]
        if not any(each.startswith(words[0]) for each in (*known, "-h")):
            parser.error(f"{words[0]} is unknown{_suggestion(words[0], known)}")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        flags = re.findall(r"--[\w-]+", chosen.format_help())
        chosen.error(f"unrecognized argument {unknown[0]}{_suggestion(unknown[0], flags)}")
    return arguments


def _perform(arguments: argparse.Namespace) -> int:
    try:
        return int(import_module(f"snugalloc.cli.{arguments.name}").main(arguments))
    except UserError as error:
        print(f"snug {arguments.name}: {error}", file=sys.stderr)
        return 2


def main() -> int:
    try:
        try:
            return _perform(_parse(sys.argv[1:]))
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
