"""Its command line. The work is imported late, so that `--help` is quick."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--apply",
    "program",
    required=True,
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="The program that changes this machine.",
)
@click.option(
    "--state-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Keeps the job in hand across a crash.",
)
@click.option("--poll-seconds", type=click.FloatRange(0.1, 15), default=5, show_default=True)
@click.option(
    "--health-seconds",
    type=click.FloatRange(1, 120),
    default=60,
    show_default=True,
    help="How long a restarted daemon has to become ready.",
)
def executor(program: Path, state_dir: Path, poll_seconds: float, health_seconds: float) -> None:
    """Carry out the jobs of system/deployment on this machine: apply, check health, or roll back.

    It reads a key with `read` and `admin` on system/deployment from $XWBRIDGE_EXECUTOR_KEY.
    """
    from xwbridge.cli.executor.jobs import serve

    serve(program, state_dir, poll_seconds, health_seconds)
