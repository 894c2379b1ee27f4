import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from minos_client import Client
from minos_core import QuestionSet, UnsupportedError, choice
from minos_local import Learned, Local, learn
from tests.support.programs import need_onnxruntime, python
from tests.support.server import http

need_onnxruntime()
from minos_local._similarity.encoder import Encoder  # noqa: E402

MEAN = {"1_Pooling/config.json": {"pooling_mode_mean_tokens": True}}
TEXT = "book a flight"


@pytest.fixture
def folder_with(encoder, tmp_path):
    """The default encoder's files under another name, with these settings files."""

    def make(files, original="someone/another"):
        folder = tmp_path / "encoder"
        for name in ("tokenizer.json", "onnx/model.onnx"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(hf_hub_download(encoder.name, name, local_files_only=True))
        config = Path(hf_hub_download(encoder.name, "config.json", local_files_only=True))
        renamed = json.loads(config.read_text()) | {"_name_or_path": original}
        for name, content in (files | {"config.json": renamed}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
        return str(folder)

    return make


def vector(encoder, text):
    return encoder.embed([encoder.tokenize(text)])[0]


def test_the_default_and_a_copy_of_it_read_256_tokens(encoder, folder_with):
    copy = Encoder(folder_with({}, "sentence-transformers/all-MiniLM-L6-v2"))
    assert (encoder.max_tokens, copy.max_tokens) == (256, 256)
    assert (encoder.tokenize("word " * 255), len(encoder.tokenize_start("word " * 255))) == (
        None,
        256,
    )


def test_its_own_pooling_and_length_are_used_and_saved_with_a_model(encoder, folder_with, tmp_path):
    name = folder_with(
        {
            "1_Pooling/config.json": {
                "pooling_mode_cls_token": True,
                "pooling_mode_mean_tokens": False,
            },
            "sentence_bert_config.json": {"max_seq_length": 16},
        }
    )
    assert vector(Encoder(name), TEXT) @ vector(encoder, TEXT) < 0.9
    questions = QuestionSet({"q": choice("About?", ["flights", "soup"])})
    learn(questions, [{"text": TEXT}], tmp_path / "model", column="text", encoder=name)
    client = Client(Learned(tmp_path / "model"))
    assert client.evaluate(questions, TEXT)["q"].value == "flights"
    assert "the 16 tokens" in client.try_evaluate(questions, "word " * 20).message


@pytest.mark.parametrize(
    ("files", "original"),
    [
        (
            {
                "config_sentence_transformers.json": {
                    "prompts": {"a": "query: "},
                    "default_prompt_name": "a",
                }
            },
            "a/b",
        ),
        ({}, "intfloat/e5-small-v2"),
    ],
)
def test_its_prefix_is_used(encoder, folder_with, files, original):
    prefixed = Encoder(folder_with(MEAN | files, original))
    assert prefixed.tokenize(TEXT) == encoder.tokenize(f"query: {TEXT}")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no 1_Pooling/config.json"),
        ({"1_Pooling/config.json": {"pooling_mode_lasttoken": True}}, "pools by lasttoken"),
        (MEAN | {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "Dense module"),
    ],
)
def test_one_that_would_be_run_wrongly_is_refused(folder_with, files, cause):
    with pytest.raises(UnsupportedError, match=cause):
        Encoder(folder_with(files))


@pytest.mark.parametrize("status", [404, 503])
def test_only_a_404_means_that_a_settings_file_is_missing(server, tmp_path, status):
    server.default = http(b"", status, {"X-Error-Code": "EntryNotFound"} if status == 404 else {})
    program = """
import time; time.sleep = lambda seconds: None  # between the hub's retries
from minos_local._similarity.settings import _read
print(_read("some/encoder", "sentence_bert_config.json"))
"""
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    assert python("-c", program, env=hub, check=False).stdout == ("None\n" if status == 404 else "")


def test_the_local_model_blends_unless_it_is_told_not_to():
    assert Local().identity == Local(blend=True).identity != Local(blend=False).identity
