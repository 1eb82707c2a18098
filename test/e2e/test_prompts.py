"""mlac-run --prompt: what goes into the model, and what is printed of its answer."""

import socket
import subprocess

import pytest
from harness.texts import (
    BABBLER,
    BOS,
    EOS,
    FILL,
    IDS,
    TOKENIZER_CONFIG,
    TURN,
    VOCABULARY,
    compile_with_text,
    continuation,
    encode,
    reciter,
    talk,
    tokenizer,
    write_text_files,
)
from harness.tools import RUN, refuse

SIXTEEN = ("--generate", 16, "--ignore-eos")
RECITER = reciter(
    [
        [*b"0E", IDS["ND."], *b"!", EOS],
        [*b"1", *"😀".encode(), EOS],
        [*b"2", *"€".encode()[:2], EOS],
        [*b"3a", TURN, *b"b", VOCABULARY - 1, IDS[FILL[0]], EOS],
        [*b"4[x]y", EOS],
        [*b"5pqrs", EOS],
        [*b"6zz"],
    ]
)


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    return compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler"))


@pytest.fixture(scope="module")
def reciting(tmp_path_factory):
    return compile_with_text(RECITER, tmp_path_factory.mktemp("reciter"))


@pytest.mark.parametrize("prompt", ["a b", " a\r\n\tb ", "", "é😀", "--chat", "[a,b]", '"a"', "x".join(FILL)])
def test_a_prompt_is_one_bos_and_its_tokens(babbler, prompt):
    expected = continuation(babbler, [BOS, *encode(prompt)], 16, "--ignore-eos")
    assert talk(babbler, "--prompt", prompt, *SIXTEEN).stdout == expected + "\n"


def test_a_bos_that_is_spelled_out_is_not_doubled(babbler):
    once, twice = (continuation(babbler, [*start, *b"ab"], 16, "--ignore-eos") for start in ([BOS], [BOS, BOS]))
    assert talk(babbler, "--prompt", "<s>ab", *SIXTEEN).stdout == once + "\n" != twice + "\n"


def test_a_bos_that_both_files_ask_for_comes_once(babbler, tmp_path):
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    specials = {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}}
    processor = {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": specials}
    artifact = compile_with_text(BABBLER, tmp_path, {"tokenizer.json": tokenizer(post_processor=processor)})
    assert talk(artifact, "--prompt", "ab", *SIXTEEN).stdout == talk(babbler, "--prompt", "ab", *SIXTEEN).stdout


def test_a_model_that_wants_no_bos(tmp_path):
    config = {**TOKENIZER_CONFIG, "add_bos_token": False}
    artifact = compile_with_text(BABBLER, tmp_path, {"tokenizer_config.json": config})
    assert talk(artifact, "--prompt", "ab", *SIXTEEN).stdout == continuation(artifact, b"ab", 16, "--ignore-eos") + "\n"
    assert "the prompt is empty" in refuse(RUN, artifact.path, "--prompt", "")


@pytest.mark.parametrize(
    ("saved", "meant"),
    [("\ufeffé\r\nb", "é\r\nb"), ("a\n", "a"), ("a\r\n", "a"), ("a\n\n", "a\n"), ("a\r", "a\r"), ("\n", "")],
)
def test_a_prompt_from_a_file_or_a_pipe_loses_one_final_newline(babbler, tmp_path, saved, meant):
    expected = continuation(babbler, [BOS, *encode(meant)], 16, "--ignore-eos") + "\n"
    (tmp_path / "prompt").write_bytes(saved.encode())
    assert talk(babbler, "--prompt-file", tmp_path / "prompt", *SIXTEEN).stdout == expected
    assert talk(babbler, "--prompt-file", "-", *SIXTEEN, lines=saved.encode()).stdout == expected


@pytest.mark.parametrize("job", [(), ("--chat",)])
@pytest.mark.parametrize(("piped", "meant"), [(b"a text\n", "a text\n\nWhy?\n"), (b"", "Why?\n")])
def test_piped_text_can_be_asked_about(babbler, job, piped, meant):
    asked = talk(babbler, *job, "--prompt", "Why?\n", "--prompt-file", "-", *SIXTEEN, lines=piped)
    assert asked.stdout == talk(babbler, *job, "--prompt", meant, *SIXTEEN).stdout


def test_standard_input_is_read_as_it_was_handed_over(babbler, tmp_path):
    """Node.js hands over a socket, and a shell script a file that it has read a part of."""
    expected = talk(babbler, "--prompt", "a text", *SIXTEEN).stdout.encode()
    (tmp_path / "prompt").write_text("skipped a text")
    ours, theirs = socket.socketpair()
    with ours, theirs, (tmp_path / "prompt").open("rb", buffering=0) as file:
        ours.sendall(b"a text")
        ours.shutdown(socket.SHUT_WR)
        file.seek(len("skipped "))
        command = [str(word) for word in (RUN, babbler.path, "--prompt-file", "-", *SIXTEEN)]
        for source in (theirs, file):
            assert subprocess.run(command, stdin=source, capture_output=True, check=True).stdout == expected


@pytest.mark.parametrize(("contents", "cause"), [(b"ab\xe9c", "UTF-8 at byte 3"), ("ab".encode("utf-16"), "UTF-16")])
def test_a_prompt_in_another_encoding(babbler, contents, cause):
    assert cause in talk(babbler, "--prompt-file", "-", lines=contents, status=1).stderr


def test_filling_in_the_middle(babbler):
    prompt = [BOS, IDS[FILL[0]], *b"def f(", IDS[FILL[1]], *b"):", IDS[FILL[2]]]
    expected = continuation(babbler, prompt, 16, "--ignore-eos")
    assert talk(babbler, "--prompt", "def f(", "--suffix", "):", *SIXTEEN).stdout == expected + "\n"


@pytest.mark.parametrize(
    ("prompt", "stops", "printed"),
    [
        ("0", [], "END.!"),
        ("0", ["END"], ""),
        ("0", ["D."], "EN"),
        ("0", ["END?"], "END.!"),
        ("0", ["!?"], "END.!"),
        ("0", [*(f"stop {index}" for index in range(15)), "."], "END"),
        ("1", [], "😀"),
        ("1", ["😀"], ""),
        ("2", [], "\ufffd"),
        ("3", [], "ab" + FILL[0]),
        ("3", ["<turn>"], "a"),
        ("3", [FILL[0]], "ab"),
        ("4", ["[x]"], ""),
        ("4", ["x,y", "y"], "[x]"),
    ],
)
def test_what_is_printed(reciting, prompt, stops, printed):
    result = talk(reciting, "--prompt", prompt, *(word for stop in stops for word in ("--stop", stop)))
    assert (result.stdout, result.stderr) == (printed + "\n", "")


def test_a_character_that_the_count_cuts(reciting):
    assert talk(reciting, "--prompt", "1", "--generate", 3).stdout == "\ufffd\n"


@pytest.mark.parametrize(
    ("configured", "files"),
    [
        ([0, ord("r")], {}),
        (0, {"generation_config.json": {"eos_token_id": [1, ord("r")]}}),
        (ord("r"), {"generation_config.json": {"eos_token_id": 1}}),
        (0, {"tokenizer_config.json": {"eos_token": "r"}}),
        (None, {"special_tokens_map.json": {"eos_token": {"content": "r"}}}),
    ],
    ids=["config", "generation config", "config overruled", "tokenizer config", "token map"],
)
def test_each_end_token_ends_the_text_and_the_ids(tmp_path, configured, files):
    config = {**RECITER.config, "eos_token_id": configured}
    artifact = compile_with_text(RECITER, tmp_path, {"config.json": config, **files})
    assert talk(artifact, "--prompt", "5").stdout == "pq\n"
    assert artifact.generate(b"5", 8) == list(b"pqr")
    assert talk(artifact, "--prompt", "5", "--generate", 4, "--ignore-eos").stdout == "pqrs\n"


def test_a_text_that_is_cut_short_says_why(reciting):
    endless = talk(reciting, "--prompt", "6")
    assert endless.stdout == "z" * 512 + "\n"
    assert "--generate" in endless.stderr
    cramped = talk(reciting, "--prompt", "6", "--context", 5)
    assert cramped.stdout == "zzzz\n"
    assert "context of 5 tokens is full" in cramped.stderr
    assert "--context 5" in refuse(RUN, reciting.path, "--prompt", "too long", "--context", 5)


def test_text_streams_and_ends_when_nobody_reads(reciting):
    # The whole answer is smaller than a buffer of the stream, and a run that kept it until the end would succeed.
    command = [RUN, reciting.path, "--prompt", "6", "--generate", "4000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.read(1) == b"z"
        process.stdout.close()
        assert b"cannot write to standard output" in process.stderr.read()
    assert process.returncode == 1


def test_text_on_each_device(device, tmp_path):
    artifact = device.compile(write_text_files(RECITER.write(tmp_path / "checkpoint")), tmp_path / "artifact")
    assert talk(artifact, "--prompt", "0").stdout == "END.!\n"


@pytest.fixture(scope="module")
def sampling(tmp_path_factory):
    defaults = {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}
    return compile_with_text(BABBLER, tmp_path_factory.mktemp("sampling"), {"generation_config.json": defaults})


def test_the_models_sampling_defaults_serve_text_but_not_ids(babbler, sampling):
    flags = ("--temperature", 0.8, "--top-k", 20, "--top-p", 0.9, "--repetition-penalty", 1.2, "--seed", 5)
    expected = continuation(babbler, [BOS, *b"ab"], 16, "--ignore-eos", *flags) + "\n"
    assert talk(sampling, "--prompt", "ab", *SIXTEEN, "--seed", 5).stdout == expected
    assert talk(babbler, "--prompt", "ab", *SIXTEEN, "--seed", 5).stdout != expected
    assert sampling.generate(b"ab", 16) == babbler.generate(b"ab", 16)


def test_flags_overrule_the_defaults(babbler, sampling):
    greedy = talk(babbler, "--prompt", "ab", *SIXTEEN).stdout
    for flag in (("--temperature", 0), ("--top-k", 1), ("--top-p", 1e-6), ("--min-p", 1)):
        assert talk(sampling, "--prompt", "ab", *SIXTEEN, "--repetition-penalty", 1, *flag).stdout == greedy


def test_seeds(babbler):
    def draw(*flags):
        return tuple(babbler.generate(b"ab", 32, "--ignore-eos", "--top-p", 0.95, *flags))

    assert draw("--seed", 2**64 - 1) == draw("--seed", 2**64 - 1)
    assert len({draw("--seed", 1), draw("--seed", 2), draw(), draw()}) == 4


@pytest.mark.parametrize("flag", ["--repetition-penalty", "--presence-penalty", "--frequency-penalty"])
def test_each_penalty_changes_a_greedy_text(babbler, flag):
    plain, penalised = (babbler.generate(b"ab", 100, "--ignore-eos", *flags) for flags in ((), (flag, 2)))
    assert len(set(penalised)) > len(set(plain))


def test_the_benchmark_takes_sampling_flags(babbler):
    flags = ("--temperature", 0.7, "--top-p", 0.9, "--prompt-length", 2, "--generate", 2, "--repeats", 1)
    assert "decode_tokens_per_second" in babbler.run("--bench", *flags).stdout
