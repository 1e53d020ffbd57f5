"""Runs a Python program in which `import onnxruntime` gives `tensorkiln.ort`."""

import runpy
import sys
from pathlib import Path

from tensorkiln.ort import install

_USAGE = "usage: python -m tensorkiln.ort (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def main() -> None:
    install()
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case ["-h" | "--help", *_]:
            print(f"{_USAGE}\n\n{__doc__}")
        case [script, *arguments] if Path(script).exists():
            sys.argv = [script, *arguments]
            sys.path[0 : not sys.flags.safe_path] = [str(Path(script).resolve().parent)]
            runpy.run_path(script, run_name="__main__")
        case arguments:
            problem = f"there is no script {arguments[0]!r}." if arguments else "give a program."
            print(f"{_USAGE}\nerror: {problem}", file=sys.stderr)
            sys.exit(2)


main()
