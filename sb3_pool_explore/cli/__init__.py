"""The ``sb3-pool`` command. Each subcommand imports what it needs, so that ``--help`` is instant."""

import os
import sys
from importlib import import_module

from sb3_pool_explore.cli.arguments import make_parser
from sb3_pool_explore.errors import InputError


def main(argv: list[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    module = arguments.command if arguments.command in ("train", "play") else "commands"
    typed = vars(arguments)
    if ":" in f"{typed.get('game')}{typed.get('games')}" or any(map(typed.get, ("set", "conf_file", "trust"))):
        sys.path.append(os.getcwd())  # only for the user's own code: a stranger's folder could hold any module
    try:
        return getattr(import_module(f"{__name__}.{module}"), arguments.command)(arguments) or 0
    except (InputError, OSError) as error:
        print(f"sb3-pool: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sb3-pool: stopped.", file=sys.stderr)
        return 130
