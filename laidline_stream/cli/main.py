"""Picks the command, and turns whatever a user can fix into one line and exit status 2."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import NoReturn

from laidline_stream.base.errors import LaidlineError
from laidline_stream.system.process import RELOAD_SIGNALS, hold_reloads

PROGRAM = "laidline-stream"
BAD_INPUT = 2

# Each command's summary, and the extra that it needs.
COMMANDS = {
    "demo": ("mark some speech and read it from a live call, on this machine", None),
    "keygen": ("make a key file", None),
    "mark": ("mark an audio file", None),
    "detect": ("read audio files and packet captures", None),
    "listen": ("read live from RTP, a sound card or standard input", None),
    "trace": ("find the record of each id in a recording", None),
    "serve": ("read calls from gateways, with an HTTP API and a live page", "server"),
    "check": ("check a call's signed report, offline", None),
    "signing": ("list, rotate or revoke the keys that sign reports", None),
    "relay": ("mark an RTP leg on its way through", None),
    "doctor": ("check this machine's carriers, codecs and devices", None),
    "simulate": ("send a recording through a simulated phone path", "sims"),
    "matrix": ("measure what survives over many paths", "sims"),
    "compare": ("compare two matrix runs", "sims"),
    "null": ("count false alarms on unmarked audio", "sims"),
    "forge": ("try to forge marks without the key", "sims"),
    "train": ("train the ripple carrier", "train"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: {message} (see --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        parser.exit()


def report(error: Exception) -> int:
    """Name the cause on one line, and return the exit status."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    say(f"{PROGRAM}: {printable(message)}")
    return BAD_INPUT


def say(line: str) -> None:
    """For standard error, whose failure must stop nothing."""
    with suppress(OSError):
        if sys.stderr:
            print(line, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """File names and call ids come from strangers, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog=PROGRAM, description="Mark a voice bot's speech, and read the mark live from the call."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (summary, _) in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if argv[:1] == [name]:  # only the chosen command is imported
            module = import_module(f"laidline_stream.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser.parse_args(argv or ["--help"])


def _run(argv: Sequence[str]) -> int:
    args = parse(argv)
    status: int = args.run_command(args)
    return status


@contextmanager
def _service_signals() -> Iterator[None]:
    """For the seconds that `serve` takes to load, until it sets its own handlers."""
    hold_reloads(True)
    # There is no call to finish yet. As a container's first process, we get no default action.
    handler = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        yield
    except BaseException:
        signal.signal(signal.SIGTERM, handler)
        hold_reloads(False)
        raise
    for number in (*RELOAD_SIGNALS, signal.SIGTERM):  # it is on its way out
        signal.signal(number, signal.SIG_IGN)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    # Our matrix products are tiny, and idle BLAS threads would spin on other calls' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with _service_signals() if argv[:1] == ["serve"] else nullcontext():
            return _run(argv)
    except BrokenPipeError:  # as in `| head`; Python would complain again while flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except ModuleNotFoundError as error:
        extra = COMMANDS[argv[0]][1] or "all"
        return report(LaidlineError(f"{error.name} is missing: install {PROGRAM}[{extra}]"))
    except Exception as error:
        from laidline_codecs import CodecError

        if not isinstance(error, LaidlineError | OSError | CodecError):
            raise
        return report(error)
