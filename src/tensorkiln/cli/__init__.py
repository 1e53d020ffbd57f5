"""The `tensorkiln` command."""

import sys

from tensorkiln.cli.commands import app
from tensorkiln.cli.display import printable
from tensorkiln.errors import Error


def main() -> None:
    try:
        app(prog_name="tensorkiln")
    except Error as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        sys.exit("error: out of memory. Use smaller sizes, or a larger machine.")
