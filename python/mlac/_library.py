"""libmlac, declared as mlac.h declares it."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent
AS_PROMPT = SKIP_SPECIAL = 1
DRAFTS = ("auto", "none", "lookup", "mtp")  # in the order of mlac_draft
_OUT_OF_MEMORY = 3

Tokens = POINTER(c_int32)
TokenCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_size_t)


class Error(Exception):
    """mlac refused its input, or could not do the work."""


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self))
        self.update(**fields)

    def update(self, **fields: object) -> None:
        for name, value in fields.items():
            setattr(self, name, value)
            # ctypes wraps a whole number that does not fit, without a word.
            if isinstance(getattr(self, name), int) and getattr(self, name) != value:
                raise ValueError(f"{name} is out of range: {value}")


class ModelInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("target", c_char_p),
        ("vocabulary", c_size_t),
        ("max_context", c_size_t),
    )


class Message(ctypes.Structure):
    _fields_ = (("role", c_char_p), ("content", c_char_p), ("extra_json", c_char_p))


class Chat(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("messages", POINTER(Message)),
        ("message_count", c_size_t),
        ("extra_json", c_char_p),
    )


class TokenBias(ctypes.Structure):
    _fields_ = (("token", c_int32), ("bias", c_float))


class Sampling(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repetition_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("has_seed", c_int32),
        ("seed", c_uint64),
        ("biases", POINTER(TokenBias)),
        ("bias_count", c_size_t),
    )


class SessionOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("context", c_size_t),
        ("threads", c_int32),
        ("device", c_int32),
        ("draft", c_int64),
    )


class GenerateOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("max_tokens", c_size_t),
        ("sampling", POINTER(Sampling)),
        ("stops", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("on_token", TokenCallback),
        ("user_data", c_void_p),
        ("ignore_end_tokens", c_int64),
    )


class Generated(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("tokens", Tokens),
        ("token_count", c_size_t),
        ("text", c_void_p),
        ("text_length", c_size_t),
        ("cached_tokens", c_size_t),
        ("finish", c_int64),
    )


_library = ctypes.CDLL(str(PACKAGE / "lib/libmlac.so.1"))


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    function = _library[f"mlac_{name}"]
    function.restype, function.argtypes = result, parameters
    return function


def _check(status: int) -> None:
    if status != 0:
        raise (MemoryError if status == _OUT_OF_MEMORY else Error)(_last_error().decode(errors="replace"))


_version = _declare("version", c_char_p)
_last_error = _declare("last_error", c_char_p)
free = _declare("free", None, c_void_p)
model_open = _declare("model_open", _check, c_char_p, POINTER(c_void_p))
model_close = _declare("model_close", None, c_void_p)
model_describe = _declare("model_describe", _check, c_void_p, POINTER(ModelInfo))
model_sampling = _declare("model_sampling", _check, c_void_p, POINTER(Sampling))
tokenize = _declare("tokenize", _check, c_void_p, c_char_p, c_size_t, c_uint32, POINTER(Tokens), POINTER(c_size_t))
tokenize_chat = _declare("tokenize_chat", _check, c_void_p, POINTER(Chat), POINTER(Tokens), POINTER(c_size_t))
detokenize = _declare("detokenize", _check, c_void_p, Tokens, c_size_t, c_uint32, POINTER(c_void_p), POINTER(c_size_t))
session_open = _declare("session_open", _check, c_void_p, POINTER(SessionOptions), POINTER(c_void_p))
session_close = _declare("session_close", None, c_void_p)
logits = _declare("logits", _check, c_void_p, Tokens, c_size_t, c_size_t, c_void_p, c_size_t)
generate = _declare("generate", _check, c_void_p, Tokens, c_size_t, POINTER(GenerateOptions), POINTER(Generated))


def version() -> str:
    return str(_version().decode())


def array_of(element: Any, values: Sequence[object]) -> Any:
    return (element * len(values))(*values)


def token_array(tokens: Sequence[int]) -> Any:
    array = array_of(c_int32, tokens)
    if array[:] != list(tokens):
        raise ValueError("a token id does not fit 32 bits")
    return array


def c_string(text: bytes) -> bytes:
    if b"\0" in text:
        raise ValueError(f"{text!r} has a NUL character")
    return text
