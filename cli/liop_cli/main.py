"""Entry point: picks the command and turns errors into exit codes."""

import argparse
import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from liop_cli.logic_argument import looks_like_sql
from liop_cli.second_process import SecondProcess
from liop_protocol.errors import InputError, LiopError, RefusedError, VerificationError

FAILED, BAD_INPUT, REFUSED, NOT_VERIFIED, INTERRUPTED = 1, 2, 3, 4, 130

# How a library that cannot be loaded, or a thread that cannot be started, tells of no memory.
_NO_MEMORY = ("failed to map segment", "Cannot allocate memory", "can't start new thread")

# Imports make several hundred thousand objects and no garbage. Python's default is 700.
_OBJECTS_PER_COLLECTION = 200_000

# In the order of --help: trying it, the owner's work, the analyst's, the operator's.
_COMMAND_MODULES = (
    *("sim", "init", "access", "revoke", "seal", "publish", "images", "feed", "fold", "budget"),
    *("run", "fetch", "watch", "verify", "agent", "mesh"),
    *("eif", "parent", "scheduler", "check"),
)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow for every start

        print("liop", version("liop-enclave"))
        parser.exit()


def build_parser(modules: Sequence[str] = _COMMAND_MODULES) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="liop",
        description="Compute on a private table inside an attested enclave.",
        epilog="exit codes: 0 done, 1 failed, 2 bad usage or input, 3 refused by the node, "
        "4 verification failed",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in modules:
        importlib.import_module(f"liop_cli.commands.{name}").register(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # An analyst waits for this command again and again, so it loads no other.
    is_run = list(words[:1]) == ["run"]
    is_own_process = is_run and argv is None
    if is_own_process:
        _tune_for_a_short_life()
    try:
        with _second_process(words) if is_own_process else contextlib.nullcontext() as second:
            arguments = build_parser(["run"] if is_run else _COMMAND_MODULES).parse_args(words)
            arguments.second_process = second
            arguments.handler(arguments)
    except RefusedError as error:
        return _report(f"refused ({error.rule}): {error}", REFUSED)
    except VerificationError as error:
        return _report(f"verification failed: {error}", NOT_VERIFIED)
    except InputError as error:
        return _report(str(error), BAD_INPUT)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        return _report(f"{error.filename}: {error.strerror}", BAD_INPUT)
    except (LiopError, OSError) as error:
        return _report(str(error), FAILED)
    except (MemoryError, ImportError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            sign in str(error) for sign in _NO_MEMORY
        ):
            raise
        return _report("out of memory, or at this machine's limit for one process", FAILED)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _tune_for_a_short_life() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # or Python takes every class apart on its way out
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core


def _second_process(
    words: Sequence[str],
) -> contextlib.AbstractContextManager[SecondProcess | None]:
    """It is started on a guess, since reading the arguments takes imports too."""
    if sys.platform == "linux" and any(map(looks_like_sql, words)):
        return contextlib.closing(SecondProcess())
    return contextlib.nullcontext()


def _report(message: str, code: int) -> int:
    print(f"liop: {message}", file=sys.stderr)
    return code
