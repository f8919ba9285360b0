"""Keeping a check and its surroundings from affecting each other."""

import contextlib
import random
import warnings
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def undisturbed(seed: int, device: str = "cpu") -> Iterator[None]:
    """Let a candidate run the same way each time, and put the global random states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [torch.device(device)] if torch.device(device).type == "cuda" else []
    try:
        with (
            torch.random.fork_rng(gpus),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(torch.device(device).type, enabled=False),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            # TF32 would make torch's own float32 convolution look wrong.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if gpus else contextlib.nullcontext(),
        ):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed % 2**32)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
