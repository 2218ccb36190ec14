"""The `meanwise` command. Only click is imported until a command runs, so help is instant."""

import gc
import signal
import sys

import click

from meanwise._cli.commands.bound import bound
from meanwise._cli.commands.compare import compare
from meanwise._cli.commands.mean import mean
from meanwise._cli.commands.plan import plan
from meanwise._cli.commands.regress import regress
from meanwise._cli.commands.risk import risk
from meanwise._cli.commands.shrink import shrink

# Signals that are sent to a process, and by default terminate it without cleanup.
TERMINATION_SIGNALS = (
    *("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"),
    *("SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU"),
)


@click.group(
    name="meanwise",
    commands=[mean, compare, plan, shrink, regress, bound, risk],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="meanwise")
def cli() -> None:
    """Means for heavy tails and for many noisy quantities at once, with no tuning.

    FILE is a CSV, Excel, Parquet or .npy file, a directory of them, or - for standard input.
    Results go to standard output, and notes to standard error.
    """


class _PandasImportBlocker:
    """Arrow imports pandas wherever it is installed, which would double the start-up time."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The meanwise command does not use pandas.", name=name)


def _install_signal_handlers() -> None:
    """Turn termination signals into `SystemExit`, so that temporary files are removed."""
    for name in TERMINATION_SIGNALS:
        number = getattr(signal, name, None)
        # A signal that the parent process ignores, as nohup does SIGHUP, stays ignored.
        if number is not None and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))


def main() -> None:
    sys.meta_path.insert(0, _PandasImportBlocker)
    _install_signal_handlers()
    # Imports create long-lived objects; scanning them for garbage takes a fifth of a short run.
    gc.set_threshold(50_000)
    try:
        cli(prog_name="meanwise")
    finally:
        gc.freeze()
