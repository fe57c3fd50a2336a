"""From the command line to a command, and from a user's mistake to one line and exit 2."""

import contextlib
import io
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from mdl_tools.errors import InputError
from spectrum_cli.options import COMMANDS

PROGRAM = "spectrum-mdl"


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name == "--version":
            print(PROGRAM, metadata.version(PROGRAM))
        elif name in ("-h", "--help"):
            print(_overview())
        else:
            options = _parse(name, rest)
            from spectrum_cli import commands  # torch loads here, after --help has had its turn

            getattr(commands, name.replace("-", "_"))(options)
    except (InputError, OSError) as error:
        print(f"{PROGRAM}: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as interrupt:
        advice = str(interrupt) or "training goes on with --resume, and a sweep when it is started again"
        print(f"{PROGRAM}: stopped; {advice}", file=sys.stderr)
        sys.exit(130)


def _overview() -> str:
    lines = [f"  {name:<16} {str(kind.__doc__).splitlines()[0]}" for name, kind in COMMANDS.items()]
    usage = f"usage: {PROGRAM} COMMAND [OPTIONS], {PROGRAM} COMMAND --help, or {PROGRAM} --version"
    return "\n".join([usage, "", *lines, "", f"Example: {PROGRAM} demo --out demo"])


def _parse(name: str, arguments: list[str]) -> Any:
    import tyro

    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(COMMANDS[name], args=arguments, prog=f"{PROGRAM} {name}")
    except SystemExit as stop:
        if not stop.code:
            raise
    # tyro draws its complaint in a box, under a title and above a pointer to --help.
    lines = re.sub(r"\x1b\[[\d;]*m|[\u2500-\u257f]", " ", complaint.getvalue()).partition("For full help")[0]
    cause = " ".join(lines.partition("\n")[2].split())
    cause = re.sub(r"^Error parsing \w+: ", "", cause)
    raise InputError(f"{cause}\nSee {PROGRAM} {name} --help.")
