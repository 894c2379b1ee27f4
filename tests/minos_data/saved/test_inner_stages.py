import pytest

from minos_client import Client
from minos_core import QuestionSet, noul, standard_stages
from minos_data import evaluate_file


def test_an_answer_that_a_stage_changed_is_never_saved_as_the_models(hosted, tmp_path):
    def overrule(request, inner):
        return (yield from inner(request)).replace(answers={"q": False})

    def answer(*stages):
        client = Client(stages=[*standard_stages(), *stages])
        evaluate_file(client, QuestionSet({"q": noul("?")}), "in.txt", "out.csv")
        return (tmp_path / "out.csv").read_text().splitlines()[1].split(",")[1]

    (tmp_path / "in.txt").write_text("text")
    with pytest.raises(ValueError, match="give it an identity"):
        answer(overrule)
    overrule.identity = b"always no"
    assert (answer(overrule), answer(), answer(overrule)) == ("false", "true", "false")
