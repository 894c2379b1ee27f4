"""`minos calibrate`: labels make a model's answers better."""

import json
import re
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click

from minos_cli._help import command
from minos_cli._measuring import measure_with
from minos_cli._options import (
    FILE,
    html_option,
    job_from,
    job_options,
    json_option,
    key_option,
    label_option,
    label_table_option,
    plot_option,
    progress_options,
    provider_options,
    selection_options,
    table_options,
    target_options,
    targets_from,
)
from minos_cli._outputs import check_outputs, save_outputs
from minos_cli._terminal import console, print_json
from minos_data import load_questions
from minos_data.internal import calibrate_job, opened_to_write


@command("calibrate ticket.toml labelled.csv --column text --label team=team -o calibration.json")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=FILE, help="The JSON file to write.")
@label_option(required=True)
@label_table_option
@key_option
@html_option
@plot_option
@json_option
@target_options
@selection_options
@progress_options
@job_options
@table_options
@provider_options
def calibrate(questions: str, source: Path, labels: dict[str, str], **options: Any) -> None:
    """Learn from the labels in INPUT how to correct the answers.

    It reads and asks as eval does. Give the file that it writes to run, ask or eval, as
    --calibration.
    """
    asked = load_questions(questions)
    job = job_from(options | {"labels": labels, "output": None}, asked, source)
    targets = targets_from(options, asked, labels, ["noul", "tags"])
    check_outputs(options, source, questions)
    options["is_calibrating"] = True
    if not (measured := measure_with(partial(calibrate_job, targets=targets), job, options)):
        return
    (calibration, report), _ = measured
    data = calibration.to_dict()
    save_outputs(
        options,
        output=partial(_write, data),
        html=lambda path: report.write_html(path, *targets),
        plot=lambda path: report.plot(path, targets.accuracy),
    )
    if options["as_json"]:
        print_json(data)
        return
    lines = [f"Model: {data['model']}. Each figure is from rows that the correction had not seen."]
    for name, each in data["questions"].items():
        lines += ["", *_describe(name, each)]
    path = shlex.quote(str(options["output"]))
    lines += ["", f"Saved {path}. To use it, give run --calibration {path}"]
    console().print("\n".join(lines), soft_wrap=True)


def _write(data: dict[str, Any], path: Path) -> None:
    """Each list of numbers is on one line, so that a matrix has a line for each row."""
    text = json.dumps(data, indent=2, ensure_ascii=False)
    text = re.sub(r"\[\n[-\d\s.,e]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    with opened_to_write(path) as file:
        file.write(f"{text}\n".encode())


def _describe(name: str, correction: dict[str, Any]) -> list[str]:
    figures = correction["figures"]
    method = "corrected" if "bias" in correction else "left as it is, since the labels show no gain"
    low, high = (100 * each for each in figures["gain_interval"])
    lines = [
        f"{name}: {method} ({figures['labelled']:,} labels)",
        "  Accuracy {:.1%} before, {:.1%} after".format(*figures["accuracy"])
        + f" (95% interval of the gain: {low:+.1f} to {high:+.1f} points)",
        "  Calibration error {:.3f} before, {:.3f} after".format(*figures["calibration_error"]),
    ]
    for kind, at in correction.get("thresholds", {}).items():
        about = figures[f"target_{kind}"]
        if at is None:
            best = about["within_reach"]
            reach = f"{best:.0%} is within reach" if best else "nor does a lower target have one"
            found = f"the labels support no threshold, so every row will need review; {reach}"
        elif kind == "accuracy":
            found = f"the threshold {at:g} answers {about['answered']:.1%} of rows"
        else:
            found = (
                f"a probability of yes of {at:g} or more finds {about['recall']:.1%}, with a "
                f"precision of {about['precision']:.1%}"
            )
        lines.append(f"  For {100 * about['target']:g}% {kind}, {found}.")
    return lines
