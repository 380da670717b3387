"""The device that torch computes on, and seeds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mvmiss.base.errors import InputError

Seed = int | np.random.RandomState | np.random.Generator | None
_torch_state = threading.RLock()  # torch has one random state, and one set of flags, for all threads


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. Elsewhere it is slower than single precision."""
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """On a GPU, convolutions otherwise round to ten bits (TF32), and may add in any order."""
    import torch

    with _torch_state, torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield


def as_seed(seed: Seed) -> int:
    """A whole number as it is; otherwise one drawn from the generator or, for None, afresh."""
    if isinstance(seed, int | np.integer) and 0 <= seed < 2**63:
        return int(seed)
    if isinstance(seed, np.random.RandomState):
        return int(seed.randint(2**31))
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    raise InputError(f"A seed is a whole number from 0 up, a NumPy generator or None, not {seed!r}.")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    import torch

    with _torch_state, torch.random.fork_rng(), exact_convolutions():
        torch.manual_seed(seed)
        yield
