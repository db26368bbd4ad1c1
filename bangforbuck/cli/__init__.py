"""The `engine` command. It parses and prints; the Python API does the work."""

import sys


def main(arguments: list[str] | None = None) -> int:
    from bangforbuck.cli.app import run

    return run(sys.argv[1:] if arguments is None else arguments)
