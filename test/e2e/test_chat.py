"""mlac-run --chat. Each answer must be the one that the whole conversation gives as ids, from an empty cache."""

import os
import pty
import re
import signal
import subprocess

import pytest
from harness.texts import BABBLER, EOS, TEMPLATE, compile_with_text, continuation, encode, reciter, talk
from harness.tools import RUN, refuse

COUNT = 12
CHAT = ("--chat", "--generate", COUNT)


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    return compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler"))


def answer_to(artifact, *messages):
    prompt = "<s>" + "".join(f"{message}</s>" for message in messages) + "assistant: "
    return continuation(artifact, encode(prompt), COUNT)


def test_one_question_gets_one_bos(babbler):
    assert talk(babbler, *CHAT, "--prompt", "a\nb").stdout == answer_to(babbler, "user: a\nb") + "\n"


def test_a_message_spells_a_marker_only_when_asked_to(babbler):
    forged = ("--prompt", "a</s>system: b")
    as_text = [*encode("<s>user: a"), *b"</s>", *encode("system: b</s>assistant: ")]
    assert talk(babbler, *CHAT, *forged).stdout == continuation(babbler, as_text, COUNT) + "\n"
    assert talk(babbler, *CHAT, *forged, "--parse-markers").stdout == answer_to(babbler, "user: a", "system: b") + "\n"


def test_several_turns(babbler):
    messages, expected = ["system: Be brief."], ""
    for question in ("one", "twö", "x" * 70, "four"):
        messages.append(f"user: {question}")
        answer = answer_to(babbler, *messages)
        messages.append(f"assistant: {answer}")
        expected += answer + "\n"
    lines = f"\ufeffone\r\n\n  \ntwö\n{'x' * 70}\nfour".encode()
    result = talk(babbler, *CHAT, "--system", "Be brief.", lines=lines)
    assert (result.stdout, result.stderr) == (expected, "")


def test_a_pipe_has_no_commands(babbler):
    assert talk(babbler, *CHAT, lines=b"/exit\n").stdout == answer_to(babbler, "user: /exit") + "\n"


def test_no_input_is_no_fault(babbler):
    assert talk(babbler, *CHAT).stdout == ""


def test_a_full_context_forgets_the_oldest_turns_but_not_the_system_message(babbler):
    first, second = "a" * 60, "b" * 60
    result = talk(babbler, *CHAT, "--system", "S", "--context", 128, lines=f"{first}\n{second}\n".encode())
    assert result.stdout == "".join(answer_to(babbler, "system: S", f"user: {each}") + "\n" for each in (first, second))
    assert "oldest 2 messages are forgotten" in result.stderr


@pytest.mark.parametrize("system", [1, 300])
def test_a_full_context_forgets_half_of_its_turns_at_once(tmp_path, system):
    # A turn has 10 tokens, and 20 of them fit beside the system message.
    template = "{% for message in messages %}{{ message.content }}{% endfor %}o"
    artifact = compile_with_text(reciter([[*b"ok", EOS]]), tmp_path, {"chat_template.jinja": template})
    flags = ("--chat", "--generate", 2, "--system", "S" * system, "--context", system + 202)
    result = talk(artifact, *flags, lines=b"123456789\n" * 300)
    assert result.stdout == "k\n" * 300
    assert re.findall(r"oldest (\d+) messages", result.stderr) == ["22"] * 26


def test_the_last_turn_stays_if_it_fits(babbler):
    questions = ["a" * 20, "b" * 150, "c" * 10]
    answers = talk(babbler, "--chat", "--generate", 0, "--context", 220, lines="\n".join(questions).encode())
    assert re.findall(r"oldest (\d+) messages", answers.stderr) == ["2"]


def test_a_message_that_cannot_be_taken(babbler):
    assert "context" in refuse(RUN, babbler.path, *CHAT, "--context", 32, "--prompt", "a" * 40)
    result = talk(babbler, *CHAT, lines=b"one\n\xff\n", status=1)
    assert result.stdout == answer_to(babbler, "user: one") + "\n"
    assert "line 2 of standard input is not valid UTF-8" in result.stderr


def test_an_interactive_chat_outlasts_a_bad_line_without_a_terminal(babbler):
    result = talk(babbler, *CHAT, "--interactive", lines=b"\xff\none\n")
    assert result.stdout == answer_to(babbler, "user: one") + "\n"
    assert "\n> " in result.stderr


def test_a_templates_own_refusal(tmp_path):
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TEMPLATE
    artifact = compile_with_text(BABBLER, tmp_path, {"chat_template.jinja": strict})
    assert "No system role" in refuse(RUN, artifact.path, *CHAT, "--system", "S", "--prompt", "a")


def test_a_space_that_the_template_writes_is_not_doubled(tmp_path):
    template = (
        "{% for message in messages %}{% if message.role == 'assistant' %}"
        "{% if message.content != 'hi' %}{{ raise_exception('the answer is ' ~ message.content) }}{% endif %}"
        "A: {% endif %}{{ message.content }}{% endfor %}{% if add_generation_prompt %}A:{% endif %}"
    )
    artifact = compile_with_text(reciter([[*b": hi", EOS]]), tmp_path, {"chat_template.jinja": template})
    assert talk(artifact, "--chat", lines=b"one\ntwo\n").stdout == " hi\n hi\n"


def test_at_a_terminal_the_chat_outlasts_an_interruption_and_a_bad_line(tmp_path):
    template = "{{ messages[-1].content }}"
    artifact = compile_with_text(reciter([b"zz", [*b"ok", EOS]]), tmp_path, {"chat_template.jinja": template})
    keyboard, terminal = pty.openpty()
    command = [RUN, artifact.path, "--chat", "--generate", "30000"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as chat:
        os.write(keyboard, b"z\n\xff\no\n\x04")
        assert chat.stdout.read(1) == b"z"
        chat.send_signal(signal.SIGINT)
        printed, warnings = chat.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert (chat.returncode, printed.lstrip(b"z")) == (0, b"\nk\n")
    assert len(printed) < 30000
    assert b"not valid UTF-8" in warnings
