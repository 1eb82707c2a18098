"""Compiles and runs language models.

import mlac

with mlac.Model("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    print(model.chat([{"role": "user", "content": "Why is the sky blue?"}]).text)
"""

from mlac._library import Error, version
from mlac._model import Model
from mlac._session import Generation, Settings
from mlac._tools import compile

__all__ = ["Error", "Generation", "Model", "Settings", "compile"]
__version__ = version()
