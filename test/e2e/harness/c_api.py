"""libmlac through ctypes. Most structs are those of its first release, so the tests show that they still work."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.numbers import Floats
from harness.tools import BUILD

LIBRARY = BUILD / "lib/libmlac.so.1"

REFUSED, MISUSED = 1, 2
AS_PROMPT = SKIP_SPECIAL = 1
START_ANSWER, CONTINUE_FINAL_MESSAGE, END_AFTER_MESSAGES = range(3)
END_TOKEN, STOP_STRING, LENGTH, CANCELLED = range(1, 5)

TokenCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_size_t)


def fixed(**fields: Any) -> Any:
    return type("Fixed", (ctypes.Structure,), {"_fields_": list(fields.items())})


def growing(**fields: Any) -> Any:
    def initialise(self: ctypes.Structure, **values: Any) -> None:
        ctypes.Structure.__init__(self, **{"size": ctypes.sizeof(self), **values})

    return type("Growing", (fixed(size=c_size_t, **fields),), {"__init__": initialise})


Message = fixed(role=c_char_p, content=c_char_p, extra_json=c_char_p)
Bias = fixed(token=c_int32, bias=c_float)
Info = growing(
    name=c_char_p,
    target=c_char_p,
    vocabulary=c_size_t,
    max_context=c_size_t,
    end_tokens=POINTER(c_int32),
    end_token_count=c_size_t,
    has_tokenizer=c_int32,
    has_chat_template=c_int32,
)
Chat = growing(messages=POINTER(Message), message_count=c_size_t, extra_json=c_char_p, ending=c_int64)
Sampling = growing(
    temperature=c_float,
    top_k=c_int32,
    top_p=c_float,
    min_p=c_float,
    repetition_penalty=c_float,
    presence_penalty=c_float,
    frequency_penalty=c_float,
    has_seed=c_int32,
    seed=c_uint64,
    biases=POINTER(Bias),
    bias_count=c_size_t,
)
SessionOptions = growing(context=c_size_t, threads=c_int32, device=c_int32)
LaterSessionOptions = growing(context=c_size_t, threads=c_int32, device=c_int32, draft=c_int64)
GenerateOptions = growing(
    max_tokens=c_size_t,
    sampling=POINTER(Sampling),
    stops=POINTER(c_char_p),
    stop_count=c_size_t,
    on_token=TokenCallback,
    user_data=c_void_p,
    ignore_end_tokens=c_int64,
)
Generation = growing(
    tokens=POINTER(c_int32),
    token_count=c_size_t,
    text=c_void_p,
    text_length=c_size_t,
    cached_tokens=c_size_t,
    finish=c_int64,
)


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.mlac_version.restype = loaded.mlac_last_error.restype = c_char_p
    return loaded


class StatusError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(library().mlac_last_error().decode())
        self.status = status


def call(function: str, *arguments: Any) -> None:
    """Passes a struct by its address, and a number as a size_t."""
    passed = [byref(each) if isinstance(each, ctypes.Structure) else each for each in arguments]
    if status := library()[f"mlac_{function}"](*(c_size_t(each) if isinstance(each, int) else each for each in passed)):
        raise StatusError(status)


def array(element: Any, values: Sequence[Any]) -> Any:
    return (element * len(values))(*values)


def make_chat(*messages: tuple[bytes | None, ...], **fields: Any) -> Any:
    return Chat(messages=array(Message, messages), message_count=len(messages), **fields)


class Model:
    def __init__(self, path: Path) -> None:
        self.handle = c_void_p()
        call("model_open", bytes(path), byref(self.handle))

    def close(self) -> None:
        library().mlac_model_close(self.handle)
        self.handle = c_void_p()

    def filled(self, function: str, struct: Any) -> Any:
        call(function, self.handle, struct)
        return struct

    def tokens(self, function: str, *arguments: Any) -> list[int]:
        tokens, count = POINTER(c_int32)(), c_size_t()
        call(function, self.handle, *arguments, byref(tokens), byref(count))
        copy = [int(token) for token in tokens[: count.value]]
        library().mlac_free(tokens)
        return copy

    def text(self, function: str, *arguments: Any) -> str:
        text, length = c_void_p(), c_size_t()
        call(function, self.handle, *arguments, byref(text), byref(length))
        copy = terminated_text(text, length.value)
        library().mlac_free(text)
        return copy


def terminated_text(address: Any, length: int) -> str:
    copy = ctypes.string_at(address, length + 1)
    assert copy.endswith(b"\0")
    return copy[:-1].decode()


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    pieces: list[str]  # one for each token
    finish: int
    cached_tokens: int


class Session:
    def __init__(self, model: Model, **options: int) -> None:
        self.handle = c_void_p()
        self.vocabulary: int = model.filled("model_describe", Info()).vocabulary
        struct = LaterSessionOptions if "draft" in options else SessionOptions
        call("session_open", model.handle, struct(**options) if options else None, byref(self.handle))

    def close(self) -> None:
        library().mlac_session_close(self.handle)

    def logits(self, tokens: Sequence[int], rows: int) -> Floats:
        logits = np.full((rows, self.vocabulary), np.nan, np.float32)
        call("logits", self.handle, array(c_int32, tokens), len(tokens), rows, logits.ctypes, logits.size)
        return logits.astype(np.float64)

    def generate(
        self,
        prompt: Sequence[int],
        sampling: Any = None,
        stops: Sequence[bytes | None] = (),
        cancels: Callable[[int], bool] = lambda _token: False,
        **fields: int,
    ) -> Answer:
        """Checks that the stream agrees with the result."""
        tokens: list[int] = []
        pieces: list[str] = []

        def receive(user_data: int, token: int, text: int, length: int) -> bool:
            assert user_data == self.handle.value
            tokens.append(token)
            pieces.append(terminated_text(text, length))
            return cancels(token)

        options = GenerateOptions(on_token=TokenCallback(receive), user_data=self.handle, **fields)
        options.stops, options.stop_count = array(c_char_p, stops), len(stops)
        options.sampling = sampling and ctypes.cast(ctypes.pointer(sampling), POINTER(Sampling))
        result = Generation()
        call("generate", self.handle, array(c_int32, prompt), len(prompt), options, result)
        assert result.tokens[: result.token_count] == tokens
        assert terminated_text(result.text, result.text_length) == "".join(pieces)
        return Answer(tokens, pieces, result.finish, result.cached_tokens)
