"""From a table to the rows that are most worth labelling next."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from minos_core import Questions, QuestionSet
from minos_core.internal import as_sent, needs_extra
from minos_local._similarity.settings import DEFAULT_ENCODER

if TYPE_CHECKING:
    from minos_data import TableOptions


def suggest(
    questions: QuestionSet | type[Questions],
    table: Any,
    output: str | os.PathLike[str],
    *,
    n: int = 50,
    labels: Mapping[str, str] | None = None,
    column: str | Sequence[str] | None = None,
    label_table: Any = None,
    key: str | None = None,
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    progress: Callable[[int, int], object] | None = None,
    **options: "Unpack[TableOptions]",
) -> dict[str, Any]:
    """Write the `n` rows that are most worth labelling next. No provider is called.

    `output` gets their columns, an empty NAME_label for each question, and `picked`. That says
    `random` for a third of them, which can measure a model fairly, and `unsure` for the rest. A
    text that has a label already is never offered. If texts repeat, `picked_share` says how
    much of the table each random one stands for. The other arguments are those of `learn`.

    The texts' vectors are saved beside `output`, in a file that ends in `.minos-vectors`, so that
    the next round does not encode them again.

    Returns:
        Plain data: how many rows were picked as `random` and as `unsure`, how many texts were
        `labelled` before and were `encoded` now, and how many rows were `too_long` or
        `unreadable`. Those can be picked only at random.

    Raises:
        ValueError: For a fault in a table, or an `output` that is one of the tables.
        UnsupportedError: If the encoder cannot be loaded.
    """
    with needs_extra("learn"):
        from minos_data import LabellingTable
        from minos_local._learned.examples import Examples, open_encoder, sent_names
        from minos_local._learned.picking import pick, shares_of
        from minos_local._learned.saved_vectors import open_vectors, vectors_path

    if type(n) is not int or n < 1:
        raise ValueError(f"n must be a whole number of at least 1, not {n!r}")
    asked = QuestionSet.of(questions)
    given = LabellingTable(
        asked, table, labels, column=column, label_table=label_table, key=key, **options
    )
    given.check_output(output)
    examples = Examples([given], asked)
    if all(each.labels for each in examples.all):
        raise ValueError("there is nothing to suggest: no unlabelled row has a text")
    loaded = open_encoder(encoder)
    with open_vectors(vectors_path(table, Path(output)), loaded, create=True) as saved:
        examples.encode(loaded, saved, progress)
    picked = pick(as_sent(asked), sent_names(labels or given.questions, asked), examples, loaded, n)
    given.write_to_label(output, picked, shares_of(picked, examples))
    reasons = Counter(picked.values())
    return {
        "notes": given.notes,
        "random": reasons["random"],
        "unsure": reasons["unsure"],
        "labelled": sum(bool(each.labels) for each in examples.all),
        "encoded": examples.encoded,
        "too_long": examples.too_long,
        "unreadable": examples.unreadable,
    }
