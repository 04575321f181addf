"""The `omni-nb` command."""

from __future__ import annotations

import argparse
import io
import os
import shutil
import sys
from pathlib import Path

from omni_nb import __version__
from omni_nb.core.errors import OmniError, require
from omni_nb.core.files import shipped
from omni_nb.views.text import visible

QUICKSTART = "01_quickstart.ipynb"
# JupyterLab would otherwise ask the internet for news, updates and extensions.
_OFFLINE_LAB = (
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
)


def main(argv: list[str] | None = None) -> int:
    parser, argv = _parser(), sys.argv[1:] if argv is None else argv
    arguments, others = parser.parse_known_args(argv)
    if others and arguments.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}. Put the prompt in quotes.")
    if arguments.command == "lab" and arguments.folder not in (None, *argv[1:2]):
        # It may be the value of an option that only JupyterLab knows.
        parser.error("put the folder first, and write JupyterLab's options as --port=9999.")
    try:
        _read_dotenv()
        if arguments.command == "lab":
            return _lab(Path(arguments.folder or "omni-notebooks"), others)
        return _run(arguments)
    except BrokenPipeError:  # as under `| head`; Python would complain at its last flush
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OmniError, OSError) as error:
        print(f"omni-nb: {visible(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="omni-nb", description="Run LLM agents.")
    parser.add_argument("--version", action="version", version=f"omni-nb {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="stream the answer to a prompt", allow_abbrev=False)
    run.add_argument("prompt", help='the prompt, or "-" to read it from standard input')
    run.add_argument("--model", help='such as "openai:gpt-5" or "local"; default: the environment')
    run.add_argument("--session", help="keep the conversation under this name, and continue it")

    lab = commands.add_parser(
        "lab",
        help="copy the notebooks to a folder and open JupyterLab",
        epilog="Other options go to JupyterLab; write them as --port=9999.",
        allow_abbrev=False,
    )
    lab.add_argument("folder", nargs="?", help="default: omni-notebooks")
    return parser


def _read_dotenv() -> None:
    from dotenv import load_dotenv

    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OmniError(".env is not UTF-8 text. Save it again as UTF-8.") from None


def _run(arguments: argparse.Namespace) -> int:
    from omni_nb.agent import Agent
    from omni_nb.terminal import print_run

    agent = Agent(arguments.model, session=arguments.session)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    print_run(agent.stream(_read_stdin() if arguments.prompt == "-" else arguments.prompt))
    return 0 if agent.history[-1].status == "done" else 1


def _read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise OmniError("Standard input is not UTF-8 text. Convert it first.") from None


def _lab(folder: Path, lab_options: list[str]) -> int:
    require("jupyterlab", "lab", "omni-nb lab")
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in sorted(shipped("notebooks").glob("*.ipynb")):
        if not (folder / notebook.name).exists():  # one that is there may hold the user's work
            shutil.copyfile(notebook, folder / notebook.name)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}"]
    command += [f"--LabApp.default_url=/lab/tree/{QUICKSTART}", *_OFFLINE_LAB, *lab_options]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # usual in a container
        command.append("--allow-root")
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C and signals reach JupyterLab itself
    return os.spawnv(os.P_WAIT, sys.executable, [f'"{part}"' for part in command])
