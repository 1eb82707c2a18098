"""mlac-run at a terminal: what is typed or pasted reaches the model whole."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import contextmanager

import pytest
from harness.texts import EOS, TURN, compile_with_text, reciter, talk, tokenizer
from harness.tools import RUN, environment

PATIENCE = 60  # seconds, which only a failing test waits
LONG = " ".join(f"{index}é\t漢😀" for index in range(700))
# The model answers "k" to the right message.
TEMPLATE = (
    "{% set said = messages[-1].content %}"
    f"{{% if said in ['{LONG}', 'añb', '{LONG}\\nañb', '?'] %}}o"
    "{% else %}{{ raise_exception('wrong message of ' ~ said | length) }}{% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    files = {"chat_template.jinja": TEMPLATE}
    return compile_with_text(reciter([[*b"ok", EOS]]), tmp_path_factory.mktemp("model"), files)


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(self.keyboard, False)
        self.screen = b""

    def type(self, keys="", until=lambda: True):
        keys, deadline = keys.encode(errors="surrogateescape"), time.monotonic() + PATIENCE
        while keys or not until():
            assert time.monotonic() < deadline, self.screen[-300:]
            readable, writable, _ = select.select([self.keyboard], [self.keyboard] if keys else [], [], 0.01)
            if readable:
                self.screen += os.read(self.keyboard, 1 << 16)
            if writable:
                keys = keys[os.write(self.keyboard, keys) :]

    def collects_lines(self):
        return bool(termios.tcgetattr(self.device)[3] & termios.ICANON)

    @contextmanager
    def running(self, model, *flags, stdout=subprocess.PIPE, stderr=None, **variables):
        """Yields once the program has taken the terminal, which it must leave as it was."""
        settings = termios.tcgetattr(self.device)
        streams = {"stdin": self.device, "stdout": stdout, "stderr": stderr or self.device}
        command = [RUN, model.path, "--chat", *flags]
        with subprocess.Popen(command, env=environment({"TERM": "xterm", **variables}), **streams) as process:
            try:
                self.type(until=lambda: not self.collects_lines() or process.poll() is not None)
                yield process
            finally:
                process.kill()
        assert termios.tcgetattr(self.device) == settings

    def finish(self, process, keys):
        self.type(keys + "\x04", until=lambda: process.poll() is not None)
        self.type(until=lambda: not select.select([self.keyboard], [], [], 0)[0])
        assert process.returncode == 0, self.screen[-300:]
        return process.stdout and process.stdout.read()


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.keyboard)
    os.close(opened.device)


@pytest.mark.parametrize("variables", [{"LC_ALL": "C.UTF-8"}, {"LC_ALL": "C", "LANG": "C"}, {"TERM": "dumb"}], ids=str)
def test_long_lines_arrive_whole_also_while_the_model_loads_or_answers(model, terminal, variables):
    with terminal.running(model, **variables) as chat:
        assert terminal.finish(chat, f"{LONG}\r{LONG}\nañb\r") == b"k\n" * 3
    assert "añb".encode() in terminal.screen


def test_editing_goes_by_characters(model, terminal):
    with terminal.running(model, LC_ALL="C") as chat:
        assert terminal.finish(chat, "ab漢\x7f\x1b[Dñ\r") == b"k\n"


def test_keys_that_are_pasted_after_a_tab_still_edit(model, terminal):
    with terminal.running(model) as chat:
        assert terminal.finish(chat, "a\t\t漢\x7f\x7f\x7fb\t\x7f\x1b[Dñ\r") == b"k\n"


def test_typing_shows_where_standard_error_goes_elsewhere(model, terminal):
    with terminal.running(model, stderr=subprocess.DEVNULL) as chat:
        assert terminal.finish(chat, f"{LONG}\rañb\r") == b"k\nk\n"
    assert "> añb".encode() in terminal.screen


def test_a_prompt_that_is_pasted_to_standard_input(model, terminal):
    with terminal.running(model, "--prompt-file", "-") as chat:
        assert terminal.finish(chat, f"{LONG}\rañb\r") == b"k\n"


@pytest.mark.parametrize("stray", ["a\udcf1b", "añb\udcff", "añb\udce6"])
def test_a_line_that_is_not_utf8_is_refused_and_not_mended(model, terminal, stray):
    with terminal.running(model) as chat:
        assert terminal.finish(chat, f"{stray}\rañb\r") == b"k\n"
    assert b"line 1 of standard input is not valid UTF-8" in terminal.screen


def test_a_line_that_the_terminal_cut_before_the_start_is_refused(model, terminal):
    terminal.type("x" * 5000 + "\r", until=lambda: select.select([terminal.device], [], [], 0)[0])
    with terminal.running(model) as chat:
        assert terminal.finish(chat, "añb\r") == b"k\n"
    assert b"Paste it again" in terminal.screen


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_terminal_as_it_was(model, terminal, number):
    with terminal.running(model) as chat:
        terminal.type("añ", until=lambda: "> añ".encode() in terminal.screen)
        chat.send_signal(number)
        assert chat.wait(PATIENCE) == -number
        terminal.type(until=lambda: terminal.screen.endswith(b"\x1b[?2004l"))


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.mark.parametrize("newline", ["\r", "\n", "\r\n"])
def test_a_paste_of_several_lines_is_one_message(model, terminal, newline):
    with terminal.running(model) as chat:
        terminal.type(until=lambda: b"> " in terminal.screen)
        assert b"\x1b[?2004h" in terminal.screen
        assert terminal.finish(chat, paste(f"{LONG}{newline}añb{newline}") + "\r") == b"k\n"
    assert b"wrong message" not in terminal.screen
    assert terminal.screen.endswith(b"\x1b[?2004l")


def test_a_new_line_can_be_typed_and_a_paste_edited(model, terminal):
    with terminal.running(model) as chat:
        assert terminal.finish(chat, paste(LONG) + "\x1b\rañb" + paste("x\ry") + "\x7f\x7f\x7f\r") == b"k\n"


def test_earlier_messages_come_back(model, terminal):
    with terminal.running(model) as chat:
        assert terminal.finish(chat, f"añb\r{LONG}\r?\r\x1b[A\x1b[A\r\x12añ\r") == b"k\n" * 5


def test_ctrl_c_clears_a_line_and_does_not_end_the_chat(model, terminal):
    with terminal.running(model) as chat:
        terminal.type("wrong\x1b[D", until=lambda: b"> wrong\b" in terminal.screen)
        drawn = len(terminal.screen)
        chat.send_signal(signal.SIGINT)
        terminal.type(until=lambda: len(terminal.screen) > drawn)
        chat.send_signal(signal.SIGINT)
        terminal.type(until=lambda: b"/exit ends the chat" in terminal.screen)
        assert terminal.finish(chat, "añb\r") == b"k\n"


def test_commands(tmp_path, terminal):
    # The answer is the count of messages.
    template = "{{ 'abcde'[messages | length - 1] }}"
    counter = compile_with_text(
        reciter([[*b"a1", EOS], [*b"c3", EOS], [*b"e5", EOS]]), tmp_path, {"chat_template.jinja": template}
    )
    with terminal.running(counter) as chat:
        keys = "/regen\rone\r/regen\r/usr/bin is?\r/regen \r/help\r/nothing\r /exit\r/clear\rtwo\r/exit\rthree\r"
        terminal.type(keys, until=lambda: chat.poll() is not None)
        assert terminal.finish(chat, "").split() == [b"1", b"1", b"3", b"3", b"5", b"1"]
    for shown in (b"no message to answer again", b"/clear      forget", b"/nothing is no command"):
        assert shown in terminal.screen
    assert len(re.findall(rb"2 tokens, [\d.]+ tokens/s", terminal.screen)) == 6


@pytest.mark.parametrize("is_special", [False, True])
def test_reasoning_is_dimmed_and_the_model_does_not_steer_the_terminal(tmp_path, terminal, is_special):
    words = tokenizer()
    next(each for each in words["added_tokens"] if each["id"] == TURN).update(content="</think>", special=is_special)
    template = "{% for each in messages %}{{ each.content.split('</think>')[-1] }}{% endfor %}<think>"
    files = {"tokenizer.json": words, "chat_template.jinja": template}
    thinker = compile_with_text(reciter([[*b">hm", TURN, *b"A\x1bB", EOS]]), tmp_path, files)
    with terminal.running(thinker, stdout=terminal.device, NO_COLOR="") as chat:
        terminal.finish(chat, "?\r")
    assert "\x1b[2mh\x1b[0m\x1b[2mm\x1b[0m\r\n\r\nA\N{SYMBOL FOR ESCAPE}B\r\n".encode() in terminal.screen
    assert talk(thinker, "--chat", lines=b"?").stdout == f"hm{'' if is_special else '</think>'}A\x1bB\n"
