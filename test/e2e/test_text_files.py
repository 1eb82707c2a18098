"""How a checkpoint's tokenizer, template and generation settings reach the artifact, or are refused."""

import json
import math
import shutil

import pytest
from harness.devices import CPU, Artifact
from harness.texts import (
    BABBLER,
    TEMPLATE,
    TOKENIZER_CONFIG,
    VOCABULARY,
    compile_with_text,
    talk,
    tokenizer,
    write_text_files,
)
from harness.tools import COMPILE, RUN, refuse, succeed

ASK = ("--chat", "--prompt", "a b", "--generate", 16, "--ignore-eos")
WITHOUT_TEMPLATE = {**TOKENIZER_CONFIG, "chat_template": None}


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    return talk(compile_with_text(BABBLER, tmp_path_factory.mktemp("plain")), *ASK).stdout


@pytest.fixture
def folder(tmp_path):
    return BABBLER.write(tmp_path / "checkpoint")


def name_of(artifact):
    return json.loads((artifact.path / "manifest.json").read_text())["model"]


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {**TOKENIZER_CONFIG, "chat_template": "old"}, "chat_template.jinja": TEMPLATE},
        {"tokenizer_config.json": WITHOUT_TEMPLATE, "chat_template.json": {"chat_template": TEMPLATE}},
        {
            "tokenizer_config.json": {
                **TOKENIZER_CONFIG,
                "chat_template": [{"name": "tool_use", "template": "x"}, {"name": "default", "template": TEMPLATE}],
            }
        },
        {
            "tokenizer_config.json": None,
            "special_tokens_map.json": {"bos_token": "<s>", "eos_token": "</s>"},
            "chat_template.jinja": "\ufeff" + TEMPLATE + "\r\n",
        },
        {"tokenizer.json": "\ufeff" + json.dumps(tokenizer(), indent=1).replace("\n", "\r\n")},
        {"generation_config.json": {"temperature": 0.6, "top_k": -1, "top_p": 95, "min_p": None, "max_length": 4}},
    ],
    ids=["template file", "template json", "named templates", "token map", "saved on Windows", "no do_sample"],
)
def test_ordinary_variants_give_the_same_answer(answer, tmp_path, files):
    assert talk(compile_with_text(BABBLER, tmp_path, files), *ASK).stdout == answer


def with_token_past_the_vocabulary(content, special):
    added = tokenizer()["added_tokens"]
    fillers = [f"<unused{token}>" for token in range(added[-1]["id"] + 1, VOCABULARY)]
    for spelling, is_special in (dict.fromkeys(fillers, True) | {content: special}).items():
        added.append({**added[0], "id": added[-1]["id"] + 1, "content": spelling, "special": is_special})
    return {"tokenizer.json": tokenizer(added_tokens=added)}


@pytest.mark.parametrize(
    ("vocabulary", "files"),
    [
        (100, {}),
        (VOCABULARY, with_token_past_the_vocabulary("tree", special=False)),
        (VOCABULARY, with_token_past_the_vocabulary("<u>", True) | {"chat_template.jinja": "<u>" + TEMPLATE}),
        (
            VOCABULARY,
            with_token_past_the_vocabulary("<u>", True)
            | {"tokenizer_config.json": {**WITHOUT_TEMPLATE, "bos_token": "<u>"}},
        ),
    ],
    ids=["bytes", "a_word", "the_templates_marker", "the_bos"],
)
def test_a_tokenizer_that_is_larger_than_the_model_is_refused(tmp_path, vocabulary, files):
    folder = write_text_files(BABBLER.with_config(vocab_size=vocabulary).write(tmp_path / "checkpoint"), files)
    message = refuse(COMPILE, folder, *CPU.flags, "-o", tmp_path / "artifact")
    assert "tokenizer.json" in message
    assert f"the vocab_size is {vocabulary}" in message
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(("content", "special"), [("<image>", True), ("[PAD]", False)])
def test_a_spare_token_past_the_vocabulary_is_refused_only_in_a_prompt(answer, tmp_path, content, special):
    artifact = compile_with_text(BABBLER, tmp_path, with_token_past_the_vocabulary(content, special))
    assert talk(artifact, *ASK).stdout == answer
    assert f"token id {VOCABULARY}" in refuse(RUN, artifact.path, "--prompt", content)


def test_the_artifact_needs_neither_its_checkpoint_nor_its_place(answer, folder, tmp_path):
    artifact = CPU.compile(write_text_files(folder), tmp_path / "artifact")
    shutil.rmtree(folder)
    moved = Artifact(artifact.path.rename(tmp_path / "moved"))
    assert talk(moved, *ASK).stdout == answer
    assert name_of(moved) == "checkpoint"


def test_a_snapshot_of_links_has_the_hubs_name(answer, folder, tmp_path):
    snapshot = tmp_path / "models--some-owner--a-model/snapshots/0123"
    snapshot.mkdir(parents=True)
    for file in write_text_files(folder).iterdir():
        (snapshot / file.name).symlink_to(file)
    artifact = CPU.compile(snapshot, tmp_path / "artifact")
    assert talk(artifact, *ASK).stdout == answer
    assert name_of(artifact) == "some-owner/a-model"


def test_a_dump_takes_the_text_files_of_its_weights(answer, folder, tmp_path):
    dump = tmp_path / "fused.mlir"
    dump.write_text(succeed(COMPILE, write_text_files(folder), *CPU.flags, "--stop-after", "fuse").stdout)
    assert talk(CPU.compile(dump, tmp_path / "artifact", "--weights", folder), *ASK).stdout == answer


def test_a_new_artifact_keeps_no_earlier_tokenizer(folder, tmp_path):
    CPU.compile(write_text_files(folder), tmp_path / "artifact")
    artifact = CPU.compile(BABBLER.write(tmp_path / "bare"), tmp_path / "artifact")
    assert not (artifact.path / "tokenizer").exists()
    assert "bare has no tokenizer" in refuse(RUN, artifact.path, "--prompt", "a")


@pytest.mark.parametrize(
    ("files", "feature", "takes_prompts"),
    [
        ({"tokenizer.json": tokenizer(model={"type": "Unigram", "vocab": []})}, "Unigram", False),
        ({"tokenizer.json": tokenizer(normalizer={"type": "Precompiled"})}, "Precompiled", False),
        ({"tokenizer.json": None, "tokenizer.model": "SentencePiece"}, "tokenizer.json", False),
        ({"chat_template.jinja": "{% include 'other' %}"}, "include", True),
        ({"chat_template.jinja": "{% for message in messages %}"}, "endfor", True),
    ],
)
def test_an_unsupported_feature_is_named_and_ids_still_work(folder, tmp_path, files, feature, takes_prompts):
    artifact = Artifact(tmp_path / "artifact")
    assert feature in succeed(COMPILE, write_text_files(folder, files), *CPU.flags, "-o", artifact.path).stderr
    assert feature in refuse(RUN, artifact.path, *ASK)
    talk(artifact, "--prompt", "a", "--generate", 1, status=0 if takes_prompts else 1)
    assert len(artifact.generate([1, 2], 3, "--ignore-eos")) == 3


def test_a_model_without_a_template(tmp_path):
    artifact = compile_with_text(BABBLER, tmp_path, {"tokenizer_config.json": WITHOUT_TEMPLATE})
    assert "has no chat template" in refuse(RUN, artifact.path, *ASK)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("tokenizer.json", json.dumps(tokenizer())[:900], "not valid JSON"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer_config.json", "", "not valid JSON"),
        ("tokenizer_config.json", {"eos_token": 2}, "eos_token"),
        ("tokenizer_config.json", {"add_bos_token": "no"}, "add_bos_token"),
        ("tokenizer_config.json", {"chat_template": [1]}, "chat_template"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"x": {}}}, "added_tokens_decoder"),
        ("chat_template.jinja", "", "is empty"),
        ("generation_config.json", {"do_sample": True, "temperature": "hot"}, "temperature"),
        ("generation_config.json", {"do_sample": True, "top_p": 7}, "top_p"),
        ("generation_config.json", {"top_k": math.nan}, "top_k is NaN"),
        ("generation_config.json", {"do_sample": math.nan}, "do_sample is NaN"),
        ("generation_config.json", {"repetition_penalty": math.inf}, "repetition_penalty is Infinity"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_file_is_refused(folder, tmp_path, name, contents, cause):
    message = refuse(COMPILE, write_text_files(folder, {name: contents}), *CPU.flags, "-o", tmp_path / "artifact")
    assert name in message
    assert cause in message
    assert list(tmp_path.iterdir()) == [folder]


def test_infinity_and_nan_are_harmless_in_unused_keys(tmp_path, answer):
    unused = {"model_max_length": math.inf, "time_step_limit": [-math.inf, math.nan]}
    files = {"tokenizer_config.json": {**TOKENIZER_CONFIG, **unused}, "generation_config.json": unused}
    assert talk(compile_with_text(BABBLER.with_config(**unused), tmp_path, files), *ASK).stdout == answer


def test_a_link_to_nothing_is_refused(folder, tmp_path):
    (folder / "tokenizer.json").symlink_to("../blobs/gone")
    assert "../blobs/gone" in refuse(COMPILE, folder, *CPU.flags, "-o", tmp_path / "artifact")


def test_a_tokenizer_that_changed_in_the_artifact_is_refused(tmp_path):
    artifact = compile_with_text(BABBLER, tmp_path)
    file = artifact.path / "tokenizer/tokenizer.json"
    file.write_text(file.read_text().replace("NOUGH", "DOUGH"))
    assert "tokenizer/tokenizer.json" in refuse(RUN, artifact.path, *ASK)
