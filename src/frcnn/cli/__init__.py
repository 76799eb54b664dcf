"""The `frcnn` command."""

import io
import os
import sys
from collections.abc import Sequence

from frcnn.cli.arguments import parser
from frcnn.errors import FrcnnError


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(argv))
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page must not make a class name fatal
            stream.reconfigure(errors="backslashreplace")
    try:
        from frcnn.cli import commands

        getattr(commands, options.pop("command"))(**options)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FrcnnError, OSError) as error:
        print(f"frcnn: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("frcnn: interrupted", file=sys.stderr)
        return 130
    return 0
