"""The `tensorkiln` command."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from tensorkiln import __version__
from tensorkiln.cli import building, generating, running, tuning, workbench
from tensorkiln.cli.display import printable
from tensorkiln.errors import Error

app = typer.Typer(
    help="Compile a trained model to a small, fast native library.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": building.demo,
    "compile": building.compile_command,
    "run": running.run,
    "generate": generating.generate,
    "bench": running.bench,
    "verify": workbench.verify,
    "profile": workbench.profile,
    "inspect": workbench.inspect,
    "tune": tuning.tune,
    "passes": building.list_passes,
    "cache": building.cache_command,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _say_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tensorkiln {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_say_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="tensorkiln")
    except Error as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        sys.exit("error: out of memory. Use smaller sizes, or a larger machine.")
