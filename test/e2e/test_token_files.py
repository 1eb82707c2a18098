"""Token files as people write them, and jobs that do not fit the model."""

import pytest
from harness.models import V2_LITE
from harness.tools import RUN, refuse

IDS = [5, 0, 159, 42]


@pytest.fixture
def token_file(tmp_path):
    return tmp_path / "tokens.txt"


@pytest.mark.parametrize(
    "contents",
    [
        b"5,0,159,42\n",
        b"5, 0, 159, 42,\r\n",
        b"5\n0\n159\n42",
        b"5 0\t159 42",
        b'"5";"0";"159";"42"',
        b"5.0 0.000e+00 1.590e+02 4.2E1",
        b"[[5, 0, 159, 42]]",
        b"\xef\xbb\xbf5,0,159,42",
    ],
)
def test_spellings(artifact, token_file, contents):
    token_file.write_bytes(contents)
    artifact.run("--tokens", token_file, "--logits", token_file.with_name("spelled.npy"))
    artifact.run("--tokens", artifact.token_file(IDS), "--logits", token_file.with_name("plain.npy"))
    assert token_file.with_name("spelled.npy").read_bytes() == token_file.with_name("plain.npy").read_bytes()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("1,160", "token id 160 (number 2) is out of range"),
        ("-1", "token id -1 (number 1) is out of range"),
        ("1,2,4294967297", "token id 4294967297 (number 3) is out of range"),
        ("1,two", 'entry 2, "two", is not a token id'),
        ("1.5", "not a token id"),
        ("1.000", "not a token id"),
        ("inf", "not a token id"),
        ("1,,2", "entry 2"),
        (" \n", "no token ids"),
    ],
)
def test_bad_ids(artifact, token_file, tmp_path, contents, cause):
    token_file.write_text(contents)
    assert cause in refuse(RUN, artifact.path, "--tokens", token_file, "--logits", tmp_path / "logits.npy")
    assert not (tmp_path / "logits.npy").exists()


def test_missing_file(artifact, token_file):
    assert str(token_file) in refuse(RUN, artifact.path, "--tokens", token_file, "--generate", 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--prefill", 5), "--prefill 5 is more than the 4 tokens"),
        (("--context", 3), "more than --context 3"),
        (("--context", V2_LITE.config["max_position_embeddings"] + 1), "the model's limit of 163840"),
    ],
)
def test_job_that_does_not_fit(artifact, tmp_path, flags, cause):
    command = (RUN, artifact.path, "--tokens", artifact.token_file(IDS), "--logits", tmp_path / "logits.npy")
    assert cause in refuse(*command, *flags)


def test_logits_that_cannot_be_written(artifact, tmp_path):
    output = tmp_path / "no folder/logits.npy"
    assert str(output) in refuse(RUN, artifact.path, "--tokens", artifact.token_file(IDS), "--logits", output)


def test_generation_stops_where_the_context_is_full(artifact):
    result = artifact.run("--tokens", artifact.token_file(IDS), "--generate", 100, "--context", len(IDS) + 1)
    assert len(result.stdout.split(",")) == 2
    assert "the context is full" in result.stderr
