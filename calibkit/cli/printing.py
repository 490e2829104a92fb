"""Prints a result and turns it into an exit status."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from calibkit.errors import CalibkitError
from calibkit.report.text import findings_text
from calibkit.results import Result
from calibkit.wording import printable


def echo(text: str, *, err: bool = False) -> None:
    if text:
        encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
        try:
            click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)  # or the exit would try to write it again
            raise CalibkitError(f"Cannot print the result: {error.strerror}. Send it somewhere else.") from None


def finish(
    result: Result, as_text: Callable[[dict[str, Any]], str], *, as_json: bool, quiet: bool, strict: bool
) -> NoReturn:
    document = result.to_dict()
    if as_json:
        echo(json.dumps(document, indent=2))
    else:
        echo(findings_text(document, notes=False) if quiet else as_text(document))
    raise SystemExit(int(result.fails(strict=strict)))
