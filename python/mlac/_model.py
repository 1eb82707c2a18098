from __future__ import annotations

import atexit
import ctypes
import json
import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast, overload

from mlac import _library as c
from mlac._session import Generation, Session, Settings, read_settings
from mlac._tools import Option, PathName, find_artifact

if TYPE_CHECKING:
    from typing import Self, Unpack

    import numpy as np
    from numpy.typing import NDArray

Prompt = str | Sequence[int]
Messages = Sequence[Mapping[str, Any]]

# As in mlac-run. A model that was not tuned for chat seldom ends by itself.
_TEXT_TOKENS, _ANSWER_TOKENS = 512, 4096


def _is_chat(value: object) -> bool:
    return isinstance(value, Sequence) and len(value) > 0 and isinstance(value[0], Mapping)


def _json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


class Model:
    """A compiled model. Any number of threads may use it, and calls that are under way at once share their steps."""

    def __init__(
        self,
        model: PathName,
        *,
        device: int = 0,
        threads: int = 0,
        draft: str = "auto",
        quiet: bool = False,
        **options: Option,
    ) -> None:
        """Opens an artifact. A checkpoint's folder or a name on the hub is first compiled into the cache, once, with
        `options` such as `target="cpu"` or `quantize="int4"`. The weights load at the first call that needs them.
        """
        if draft not in c.DRAFTS:
            raise ValueError(f"draft must be one of {', '.join(c.DRAFTS)}, not {draft!r}")
        self.artifact = find_artifact(model, quiet, {**options, "device": device})
        self._threads, self._device, self._draft = threads, device, c.DRAFTS.index(draft)
        self._opened: _Opened | None = _Opened(self.artifact)
        info = c.ModelInfo()
        c.model_describe(self._opened.handle, info)
        self.name: str = info.name.decode(errors="replace")
        self.target: str = info.target.decode()
        self.vocabulary: int = info.vocabulary
        self.max_context: int = info.max_context

    def close(self) -> None:
        """Frees the device's memory, once the calls that are under way have ended."""
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mlac.Model {self.name!r} on {self.target}>"

    def tokenize(self, text: str, *, as_prompt: bool = True) -> list[int]:
        """A prompt starts with one BOS, where the model wants one."""
        encoded = text.encode()
        return self._tokens_from(c.tokenize, encoded, len(encoded), c.AS_PROMPT if as_prompt else 0)

    def tokenize_chat(self, messages: Messages, **variables: object) -> list[int]:
        """The prompt for the next answer. `variables`, such as `tools` or `thinking`, go to the chat template."""
        # As JSON, which overrides the first two fields, a message may hold a NUL, or a list of parts.
        if not all(isinstance(message, Mapping) and "role" in message for message in messages):
            raise ValueError('each message must be a mapping with a "role"')
        entries = c.array_of(c.Message, [(b"", None, _json(dict(message))) for message in messages])
        chat = c.Chat(messages=entries, message_count=len(entries), extra_json=_json(variables))
        return self._tokens_from(c.tokenize_chat, chat)

    def detokenize(self, tokens: Sequence[int], *, skip_special: bool = False) -> str:
        opened, text, length = self._open(), ctypes.c_void_p(), ctypes.c_size_t()
        c.detokenize(opened.handle, c.token_array(tokens), len(tokens), c.SKIP_SPECIAL * skip_special, text, length)
        try:
            return ctypes.string_at(text, length.value).decode()
        finally:
            c.free(text)

    @overload
    def generate(self, prompts: Prompt, **settings: Unpack[Settings]) -> Generation: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, prompts: Sequence[Prompt], *, batch: int = ..., **settings: Unpack[Settings]
    ) -> list[Generation]: ...
    def generate(self, prompts: Any, *, batch: int = 32, **settings: Unpack[Settings]) -> Any:
        """Continues a text or a list of token ids. Of a list of such prompts, it runs `batch` at a time."""
        if isinstance(prompts, str | bytes) or (len(prompts) > 0 and isinstance(prompts[0], Integral)):
            return self._run([self._encode(prompts)], settings, _TEXT_TOKENS, 1)[0]
        return self._run([self._encode(prompt) for prompt in prompts], settings, _TEXT_TOKENS, batch)

    @overload
    def chat(
        self, messages: Messages, *, variables: Mapping[str, object] = ..., **settings: Unpack[Settings]
    ) -> Generation: ...
    @overload
    def chat(
        self,
        messages: Sequence[Messages],
        *,
        variables: Mapping[str, object] = ...,
        batch: int = ...,
        **settings: Unpack[Settings],
    ) -> list[Generation]: ...
    def chat(
        self,
        messages: Any,
        *,
        variables: Mapping[str, object] | None = None,
        batch: int = 32,
        **settings: Unpack[Settings],
    ) -> Any:
        """Answers a list of messages, or each of several such lists."""
        chats = [messages] if _is_chat(messages) else messages
        prompts = [self.tokenize_chat(each, **(variables or {})) for each in chats]
        answers = self._run(prompts, settings, _ANSWER_TOKENS, batch)
        return answers[0] if _is_chat(messages) else answers

    def stream(
        self, prompt: Prompt | Messages, *, variables: Mapping[str, object] | None = None, **settings: Unpack[Settings]
    ) -> Generator[str, None, None]:
        """Yields the text of a continuation, or of the answer to messages, as it comes. Leaving early stops it."""
        if _is_chat(prompt):
            tokens, default = self.tokenize_chat(cast("Messages", prompt), **(variables or {})), _ANSWER_TOKENS
        else:
            tokens, default = self._encode(cast("Prompt", prompt)), _TEXT_TOKENS
        opened = self._open()
        options = read_settings(opened.handle, settings, default)
        with self._session(len(tokens) + options.max_tokens) as session:
            yield from _pieces_of(lambda goes_on: session.generate(tokens, options, goes_on))

    def logits(self, prompt: Prompt, *, rows: int | None = None) -> NDArray[np.float32]:
        """The logits after each token, or after each of the last `rows`, as [rows, vocabulary]."""
        tokens = self._encode(prompt)
        if rows is not None and not 1 <= rows <= len(tokens):
            raise ValueError(f"rows must be from 1 to the prompt's {len(tokens)} tokens, not {rows}")
        with self._session(len(tokens)) as session:
            return session.logits(tokens, rows or len(tokens), self.vocabulary)

    def _open(self) -> _Opened:
        if not (opened := self._opened):
            raise ValueError("the model is closed")
        return opened

    def _encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, bytes | Mapping):
            raise TypeError(f"a prompt is a str or a list of token ids, not {type(prompt).__name__}")
        return self.tokenize(prompt) if isinstance(prompt, str) else list(prompt)

    def _tokens_from(self, function: Callable[..., None], *arguments: object) -> list[int]:
        opened, tokens, count = self._open(), c.Tokens(), ctypes.c_size_t()
        function(opened.handle, *arguments, tokens, count)
        try:
            return tokens[: count.value]
        finally:
            c.free(tokens)

    def _open_session(self, tokens: int) -> Session:
        opened = self._open()
        return Session(opened.handle, min(tokens, self.max_context), self._threads, self._device, self._draft)

    @contextmanager
    def _session(self, tokens: int) -> Iterator[Session]:
        """The last one stays open. It keeps the weights loaded, and a chat's next turn finds its start there."""
        opened = self._open()
        with opened.lock:
            session, opened.idle = opened.idle, None
        try:
            if not session or session.context < min(tokens, self.max_context):
                try:
                    session = self._open_session(tokens + min(tokens, _ANSWER_TOKENS))  # with room for further turns
                except (c.Error, MemoryError):
                    session = self._open_session(1)  # gives up the old cache, and keeps the weights
                    session = self._open_session(tokens)
            yield session
        finally:
            opened.idle = session

    def _run(self, prompts: list[list[int]], settings: Settings, default_tokens: int, batch: int) -> list[Generation]:
        """The library batches the calls of several threads. Each takes the next prompt as soon as it is free."""
        if batch < 1:
            raise ValueError("batch must be at least 1")
        opened = self._open()
        options = read_settings(opened.handle, settings, default_tokens)
        if not prompts:
            return []
        needed = max(map(len, prompts)) + options.max_tokens
        free: queue.SimpleQueue[Session] = queue.SimpleQueue()
        with self._session(needed) as first:
            free.put(first)
            try:
                while free.qsize() < min(batch, len(prompts)):
                    free.put(self._open_session(needed))
            except (c.Error, MemoryError):
                pass  # the device holds no more of them
            stopped = threading.Event()

            def generate(prompt: Sequence[int]) -> Generation:
                session = free.get()
                try:
                    return session.generate(prompt, options, lambda _: not stopped.is_set())
                finally:
                    free.put(session)

            with ThreadPoolExecutor(free.qsize()) as pool:  # also for one prompt, so that this thread can take a Ctrl-C
                try:
                    return list(pool.map(generate, prompts))
                finally:
                    stopped.set()


class _Opened:
    """Each call holds a reference, so that closing the model pulls nothing from under it."""

    def __init__(self, artifact: PathName) -> None:
        self.handle = ctypes.c_void_p()
        c.model_open(os.fsencode(artifact), self.handle)
        weakref.finalize(self, c.model_close, self.handle).atexit = False
        self.lock = threading.Lock()
        self.idle: Session | None = None


def _pieces_of(generate: Callable[[Callable[[str], bool]], object]) -> Iterator[str]:
    """Runs `generate` on a thread, and yields what its callback gets. It stops with the iterator, or the program."""
    pieces: queue.SimpleQueue[str | Exception | None] = queue.SimpleQueue()
    stopped = threading.Event()

    def goes_on(piece: str) -> bool:
        pieces.put(piece)
        return not stopped.is_set()

    def work() -> None:
        try:
            generate(goes_on)
            pieces.put(None)
        except Exception as error:
            pieces.put(error)

    def stop() -> None:
        stopped.set()
        thread.join()

    thread = threading.Thread(target=work, daemon=True)  # Python waits for any other before it calls `stop`
    thread.start()
    atexit.register(stop)
    try:
        for piece in filter(None, iter(pieces.get, None)):
            if isinstance(piece, Exception):
                raise piece
            yield piece
    finally:
        stop()
        atexit.unregister(stop)
