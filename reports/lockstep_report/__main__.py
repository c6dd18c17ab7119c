"""What `lockstep report` starts. It reads the files named, and prints one JSON answer.

The program writes the outputs, so that they are replaced as safely as all its other files.
"""

import json
import sys

OLDEST_PYTHON = (3, 10)


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("it is older than Python 3.10")
    try:
        import jinja2  # noqa: F401
        import matplotlib
    except ImportError as error:
        sys.exit(str(error))
    if tuple(int(part) for part in matplotlib.__version__.split(".")[:2]) < (3, 6):
        sys.exit("its Matplotlib is older than 3.6")

    from .render import answer
    from .report import read_report

    json.dump(answer(read_report(sys.argv[1:])), sys.stdout)


main()
