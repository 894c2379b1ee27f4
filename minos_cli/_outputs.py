"""The files that a report is saved in."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from minos_cli._options import (
    Options,
)
from minos_core.internal import needs_extra
from minos_data import Report

_EMPTY_REPORT = Report(
    questions={},
    rows=0,
    calls=0,
    cached=0,
    errors={},
    models=[],
    latency_p50=None,
    latency_p95=None,
    cost_per_1000=None,
)


def check_outputs(options: Options, *sources: str | Path) -> None:
    """Check the output files before the run, so that no paid result is lost to a bad path."""
    others = [options.get(name) for name in ("checkpoint", "config", "calibration")]
    inputs = [Path(each) for each in (*sources, *others, *(options["label_table"] or ())) if each]
    for flag in ("output", "mistakes", "html", "plot"):
        if (path := options.get(flag)) is None:
            continue
        if not path.parent.is_dir() or any(path.resolve() == each.resolve() for each in inputs):
            raise ValueError(
                f"--{flag} {path}: name a file that is not an input, in a folder that exists"
            )
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"--{flag} {path}: there is no permission to write it")
        if flag == "plot":
            _check_plot(path)
        elif flag == "mistakes":
            with tempfile.TemporaryDirectory() as folder:
                try:
                    _EMPTY_REPORT.write_mistakes(Path(folder, path.name))
                except ValueError:
                    raise ValueError(f"--mistakes {path}: name a table, such as .csv") from None


def _check_plot(path: Path) -> None:
    with needs_extra("plot"):
        from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"--plot {path}: name a .png, .svg or .pdf file")


def save_outputs(options: Options, **savers: Callable[[Path], object]) -> None:
    """Call each saver whose flag was given."""
    for flag, save in savers.items():
        try:
            if options.get(flag) is not None:
                save(options[flag])
        except OSError as error:
            raise ValueError(f"--{flag} {options[flag]}: {error.strerror}") from None
