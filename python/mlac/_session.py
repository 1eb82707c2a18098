"""One sequence's cache on the device, and what can be asked of it."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypedDict

from mlac import _library as c

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Finish = Literal["end_token", "stop_string", "length", "cancelled"]
_FINISHES: dict[int, Finish] = {1: "end_token", 2: "stop_string", 3: "length", 4: "cancelled"}
_FILTERS = {"top_k", "top_p", "min_p"}
_PLAIN_SETTINGS = {"temperature", "repetition_penalty", "presence_penalty", "frequency_penalty", *_FILTERS}


class Settings(TypedDict, total=False):
    """The keywords of a generation. Sampling that is not set here is the model's own."""

    max_tokens: int
    stop: str | Sequence[str]
    ignore_eos: bool
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float]
    seed: int


@dataclass(frozen=True)
class Generation:
    text: str
    tokens: list[int]  # an end token too
    finish: Finish
    prompt_tokens: int
    cached_tokens: int  # of the prompt's, which were not computed again


def _read_sampling(model: ctypes.c_void_p, settings: Settings) -> c.Sampling:
    sampling = c.Sampling()
    c.model_sampling(model, sampling)
    if sampling.temperature == 0 and settings.keys() & _FILTERS:  # a filter would do nothing to a greedy choice
        sampling.temperature = 1
    sampling.update(**{name: value for name, value in settings.items() if name in _PLAIN_SETTINGS})
    if settings.get("top_p") == 0:  # it keeps one token, and in C turns the filter off
        sampling.top_k = 1
    if "seed" in settings:
        sampling.update(has_seed=1, seed=settings["seed"])
    biases = settings.get("logit_bias", {})
    pairs = list(zip(c.token_array(list(biases)), biases.values(), strict=True))
    sampling.update(biases=c.array_of(c.TokenBias, pairs), bias_count=len(pairs))
    return sampling


def read_settings(model: ctypes.c_void_p, settings: Settings, default_tokens: int) -> c.GenerateOptions:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"there is no setting {min(unknown)!r}, only {', '.join(Settings.__annotations__)}")
    if settings.get("max_tokens", 1) < 1:
        raise ValueError("max_tokens must be at least 1")
    stop = settings.get("stop", ())
    stops = [c.c_string(each.encode()) for each in ([stop] if isinstance(stop, str) else stop)]
    return c.GenerateOptions(
        max_tokens=settings.get("max_tokens", default_tokens),
        sampling=ctypes.pointer(_read_sampling(model, settings)),
        stops=c.array_of(ctypes.c_char_p, stops),
        stop_count=len(stops),
        ignore_end_tokens=settings.get("ignore_eos", False),
    )


class Session:
    """For one thread at a time. It closes with its last reference."""

    def __init__(self, model: ctypes.c_void_p, context: int, threads: int, device: int, draft: int) -> None:
        self.context = context
        self._handle = ctypes.c_void_p()
        c.session_open(
            model, c.SessionOptions(context=context, threads=threads, device=device, draft=draft), self._handle
        )
        weakref.finalize(self, c.session_close, self._handle).atexit = False  # a thread may still be in a call

    def generate(self, prompt: Sequence[int], options: c.GenerateOptions, goes_on: Callable[[str], bool]) -> Generation:
        def on_token(_data: int, _token: int, text: int, length: int) -> bool:
            return not goes_on(ctypes.string_at(text, length).decode())

        own, made = c.GenerateOptions.from_buffer_copy(options), c.Generated()
        own.on_token = c.TokenCallback(on_token)
        c.generate(self._handle, c.token_array(prompt), len(prompt), own, made)
        text = ctypes.string_at(made.text, made.text_length).decode()
        return Generation(
            text, made.tokens[: made.token_count], _FINISHES[made.finish], len(prompt), made.cached_tokens
        )

    def logits(self, tokens: Sequence[int], rows: int, vocabulary: int) -> NDArray[np.float32]:
        import numpy as np  # only here, since every command imports this package

        logits = np.empty((rows, vocabulary), np.float32)
        c.logits(self._handle, c.token_array(tokens), len(tokens), rows, logits.ctypes.data, logits.size)
        return logits
