"""The ``workbench`` command. Each subcommand imports only what it needs."""

import argparse
import io
import json
import pkgutil
import sys
from collections.abc import Sequence

from workbench import __version__
from workbench.errors import WorkbenchError, did_you_mean

# Each function takes the arguments that follow its name, and returns an exit status.
COMMANDS = {
    "lab": ("workbench.cli.lab:main", "open JupyterLab on the course, with capture enabled"),
    "install-kernel": ("workbench.cli.lab:install_kernel", "register a kernel that can capture"),
    "doctor": ("workbench.cli.doctor:main", "check the set-up, and say what to fix"),
    "info": ("workbench.cli:info", "describe each device"),
    "run": ("workbench.cli.run:main", "run a program that uses mx.fast.metal_kernel"),
    "lint": ("workbench.cli.lint:main", "say what Apple's compiler would refuse in Metal files"),
    "selftest": ("workbench.cli.selftest:main", "test a device against known answers"),
}
_JUDGES = "run", "lint", "selftest"  # Their status 1 says that they found a fault.


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if not argv or argv[0] not in COMMANDS:
        parser = _parser()
        if argv and not argv[0].startswith("-"):
            parser.error(f"unknown command {argv[0]!r}.{did_you_mean(argv[0].lower(), COMMANDS)}")
        parser.parse_args(argv[:1])
        parser.print_help()
        return 0
    if argv[0] != "run" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A CI's locale may be ASCII.
    try:
        return pkgutil.resolve_name(COMMANDS[argv[0]][0])(argv[1:]) or 0
    except WorkbenchError as error:
        print(f"workbench {argv[0]}: {error}", file=sys.stderr)
        return 2 if argv[0] in _JUDGES else 1
    except KeyboardInterrupt:
        return 130


def info(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("workbench info", description="Describe each device.")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    as_json = parser.parse_args(argv).json
    from workbench.tools.info import render, report

    print(json.dumps(report(), indent=2) if as_json else render(report()))
    return 0


def _parser() -> argparse.ArgumentParser:
    listed = "\n".join(f"  {name:<16}{purpose}" for name, (_, purpose) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "workbench",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"Write, run, debug and tune Metal kernels.\n\ncommands:\n{listed}",
        epilog="`workbench COMMAND --help` tells more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser
