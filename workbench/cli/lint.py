"""`workbench lint`: what Apple's compiler would say of Metal files."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from workbench.errors import CompileError
from workbench.tools.check.findings import Finding
from workbench.tools.lint import described, files_in, joined, lint


def main(argv: Sequence[str]) -> int:
    """0 if every file is valid, 1 if one is not, and 2 if one could not be judged."""
    parser = argparse.ArgumentParser(
        prog="workbench lint",
        description="Say what Apple's compiler would refuse in Metal files. Nothing is launched.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, or a folder of .metal files"
    )
    parser.add_argument(
        "--metal", metavar="VERSION", help="3.0 to 4.1; off a Mac the default is 3.2"
    )
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro",
    )
    parser.add_argument(
        "-I",
        dest="include",
        action="append",
        default=[],
        metavar="FOLDER",
        help="look for includes here too",
    )
    flags = parser.parse_intermixed_args(argv)
    pairs = (define.partition("=") for define in flags.defines)
    defines = {name.strip(): value if equals else "1" for name, equals, value in pairs}

    results, shown, unjudged = [], set[Finding](), False
    files = [file for path in flags.paths for file in files_in(Path(path).expanduser())]
    for file in dict.fromkeys(files):
        try:
            results.append(result := lint(file, flags.metal, defines, flags.include))
        except CompileError as error:
            print(f"workbench lint: {error}", file=sys.stderr)
            unjudged = True
            continue
        for finding in result.findings:
            if finding not in shown:
                print(described(finding), flush=True)
        shown.update(result.findings)
    if results:
        whole = joined(results)
        print(*whole._notes(), whole._summary(), sep="\n")
    return 2 if unjudged else int(bool(shown))
