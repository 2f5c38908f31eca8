"""`snug run`: sets the environment and becomes the command."""

from __future__ import annotations

import argparse
import os
import signal
import sys

from snugalloc import binding
from snugalloc.errors import UserError
from snugalloc.launch import environment

NOT_FOUND, NOT_RUNNABLE = 127, 126


def add_flags(parser: argparse.ArgumentParser) -> None:
    for variable, summary in binding.options().items():
        flag = "--" + variable.removeprefix("SNUG_").lower().replace("_", "-")
        parser.add_argument(flag, dest=variable, metavar="VALUE", help=summary.replace("%", "%%"))


def apply_flags(arguments: argparse.Namespace) -> None:
    for variable in binding.options():
        if (value := getattr(arguments, variable)) is not None:
            os.environ[variable] = value
    binding.check(binding.snug.snug_check_options())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")


def prepare(arguments: argparse.Namespace, name: str) -> list[str]:
    """Sets the environment for the subcommand of that name, and gives the command."""
    command: list[str] = arguments.command[arguments.command[:1] == ["--"] :]
    if not command or not command[0]:
        raise UserError(f"give a command, as in: snug {name} python train.py")
    apply_flags(arguments)
    if arguments.SNUG_TRACE and arguments.SNUG_TRACE.strip():
        os.environ["SNUG_TRACE"] = trace = os.path.abspath(arguments.SNUG_TRACE.strip())
        binding.check(binding.snug.snug_trace_may_replace(os.fsencode(trace)))
    environment.prepare()
    return command


def why_not(command: list[str], error: OSError, name: str) -> str:
    hint = f"; try: snug {name} python {command[0]}" if command[0].endswith(".py") else ""
    return f"{command[0]}: {error.strerror}{hint}"


def main(arguments: argparse.Namespace) -> int:
    command = prepare(arguments, "run")
    # Python ignores these for itself, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"snug run: {why_not(command, error, 'run')}", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
