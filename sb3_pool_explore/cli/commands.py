"""The subcommands that only call the library and print."""

from argparse import Namespace
from pathlib import Path

from sb3_pool_explore import zoo as zoo_support
from sb3_pool_explore.study import audition as auditions
from sb3_pool_explore.study.folder import folder_for, run_study
from sb3_pool_explore.study.report import write_report
from sb3_pool_explore.study.specification import read_study
from sb3_pool_explore.study.tables import as_text
from sb3_pool_explore.system.files import new_folder


def audition(arguments: Namespace) -> None:
    games = list(dict.fromkeys(game.strip() for game in arguments.games.split(",") if game.strip())) or [""]
    rows = auditions.audition(games, arguments.sources, arguments.episodes, arguments.seed)
    print(f"Mean score of {arguments.episodes} whole games, with 95% intervals.\n{as_text(rows)}")
    if arguments.out or len(games) > 1:
        folder = arguments.out or new_folder(Path("runs"), "audition")
        auditions.write_audition(rows, folder)
        print(f"Wrote audition.csv and audition.png in {folder}")


def study(arguments: Namespace) -> int:
    planned = read_study(arguments.file, arguments.scale, arguments.seeds, arguments.tasks)
    folder = folder_for(planned, arguments.out)
    if folder != arguments.out:
        print(f"{arguments.out} holds this study at another size, so these runs go into {folder}.")
    failed = run_study(planned, folder, arguments.workers, arguments.ray)
    if len(failed) < len(planned.runs):
        report(Namespace(folder=folder))
    if failed:
        print(f"{len(failed)} runs failed; each has an error.txt. The same command tries them again.")
    return int(bool(failed))


def report(arguments: Namespace) -> None:
    print(write_report(arguments.folder))
    print(f"Wrote {arguments.folder / 'report.html'}")


def zoo(arguments: Namespace) -> None:
    zoo_support.run(arguments.script, arguments.arguments)
