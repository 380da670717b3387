"""What a frozen backbone sees in an image. Each image passes through it once; the cache answers from then on.

Queries always pass in full precision. In bfloat16, a saved model's probabilities would differ by up to .04
between processors.
"""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mvmiss.base import cache
from mvmiss.base.devices import device, exact_convolutions, has_bfloat16
from mvmiss.views import backbones
from mvmiss.views.backbones import Backbone
from mvmiss.views.data.pictures import Picture, render

RESNET, DINO = "resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"
FINAL = "final"
TAPS = {RESNET: ("act1", "layer1", "layer2", "layer3"), DINO: tuple(f"blocks.{i}" for i in (2, 5, 8, 9, 10, 11))}
"""Inner layers that are summarised too. Saved models depend on them."""
_BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 256 * 224**2}  # on a processor, few enough to stay within its cache
_LARGE = 112  # pixels; smaller images pass too quickly for half precision to be worth its rounding
_LARGEST_HALF = 6e4  # float16 ends at 65,504
_summaries: ContextVar[dict[str, Tensor]] = ContextVar("where this thread's taps go")
_attaching = threading.Lock()


def embed(
    pictures: Sequence[Picture], backbone: str, size: int, stage: int | None = None, for_training: bool = False
) -> dict[str, np.ndarray]:
    """A pictures × features array in float16 for `FINAL`, and for each of the backbone's `TAPS`.

    With a `stage` of timm's feature pyramid, the pass stops there, and gives only the taps up to it. Large images
    `for_training` pass through DINOv2 in bfloat16 where the processor has it.
    """
    half = for_training and backbone == DINO and size >= _LARGE and has_bfloat16()
    step = partial(_forward, backbone=Backbone(backbone, size), stage=stage, half=half)
    batch = max(1, _BATCH_PIXELS[device()] // size**2)
    layers: dict[str, np.ndarray] = {}
    for row, vectors in cache.each(step, pictures, batch, f"Embedding with {backbone}", threads=device() == "cpu"):
        for name, vector in vectors.items():
            if name not in layers:
                layers[name] = np.empty((len(pictures), len(vector)), vector.dtype)
            layers[name][row] = vector
    return layers


def _forward(pictures: list[Picture], backbone: Backbone, stage: int | None, half: bool) -> list[dict[str, np.ndarray]]:
    images = [render(picture, backbones.input_size(*backbone)) for picture in pictures]
    with _attaching:
        model: Any = _with_taps(backbones.frozen(*backbone), backbone.name)
    layers: dict[str, Tensor] = {}
    token = _summaries.set(layers)
    try:
        with torch.inference_mode(), _precision(half):
            if stage is None:
                layers[FINAL] = model(backbones.as_input(model, images))
            else:
                batch = backbones.as_input(model, images)
                model.forward_intermediates(batch, [stage], stop_early=True, intermediates_only=True)
    finally:
        _summaries.reset(token)
    halves = {name: values.clamp(-_LARGEST_HALF, _LARGEST_HALF).half().cpu().numpy() for name, values in layers.items()}
    return [{name: values[row] for name, values in halves.items()} for row in range(len(pictures))]


def _precision(half: bool) -> AbstractContextManager[Any]:
    if device() == "cuda":
        return exact_convolutions()
    return torch.autocast("cpu", torch.bfloat16, enabled=half and has_bfloat16())  # a worker may lack it


def _with_taps(model: nn.Module, name: str) -> nn.Module:
    """The hooks stay, as several threads share the model."""
    if not vars(model).get("has_taps"):
        for tap in TAPS.get(name, ()):
            model.get_submodule(tap).register_forward_hook(partial(_summarise, tap))
        vars(model)["has_taps"] = True
    return model


def _summarise(tap: str, _: nn.Module, __: object, output: Tensor) -> None:
    """Keep a transformer block's mean patch token and class token, or a convolution's channel means and deviations."""
    layers = _summaries.get({})
    if output.ndim == 3:
        tokens = nn.functional.layer_norm(output, output.shape[2:])
        layers[tap], layers[f"{tap} class"] = tokens[:, 1:].mean(1), tokens[:, 0]
    else:
        mean = output.mean((2, 3))
        deviation = (output - mean[..., None, None]).square_().mean((2, 3)).sqrt()
        layers[tap] = torch.cat([mean, deviation], 1)
