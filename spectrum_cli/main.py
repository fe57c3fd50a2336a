"""From the command line to a command, and from a user's mistake to a message and exit 2."""

import io
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

import tyro

from mdl_tools.errors import InputError, require_choice
from spectrum_cli.options import COMMANDS
from spectrum_core.failures import fallbacks_told, lacks_memory, memory_advice, printable

PROGRAM = "spectrum-mdl"
DESCRIPTION = f"{PROGRAM} COMMAND --help gives its options, and --version the release. Try: {PROGRAM} demo --out demo"
MISTAKE, INTERRUPTED = 2, 130  # exit codes


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":  # a pipe's, on Windows, has no ε
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name == "--version":
            print(PROGRAM, metadata.version(PROGRAM))
            return
        options = _parse(name, rest)
        from spectrum_cli import commands  # torch loads here, after --help has had its turn

        with fallbacks_told(lambda note: print(note, file=sys.stderr)):
            getattr(commands, name.replace("-", "_"))(options)
    except KeyboardInterrupt as interrupt:
        advice = str(interrupt) or "training goes on with --resume, and a sweep when it is started again"
        _stop(f"stopped; {advice}", INTERRUPTED)
    except Exception as error:
        if lacks_memory(error):
            _stop(memory_advice(error), MISTAKE)
        if isinstance(error, InputError | OSError):
            _stop(str(error), MISTAKE)
        raise


def _stop(message: str, code: int) -> NoReturn:
    print(f"{PROGRAM}: {printable(message)}", file=sys.stderr)
    sys.exit(code)


def _parse(name: str, rest: list[str]) -> Any:
    """tyro reports a flag that it cannot read. The values are checked afterwards, so that our messages stay ours."""
    if not name.startswith("-"):
        require_choice("command", name, COMMANDS)
    unchecked: dict[str, Any] = {
        command: type(options.__name__, (options,), {"__doc__": options.__doc__, "__post_init__": lambda self: None})
        for command, options in COMMANDS.items()
    }
    parsed = tyro.extras.subcommand_cli_from_dict(unchecked, args=[name, *rest], prog=PROGRAM, description=DESCRIPTION)
    return COMMANDS[name](**vars(parsed))
