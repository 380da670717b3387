"""Pretrained networks by name. Weights that do not load are an error, never a random start."""

import errno
import functools
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from mvmiss.base.devices import device
from mvmiss.base.errors import InputError, memory_errors

SWAV = "swav_resnet50"
SWAV_URL = "https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar"
_HANDED_DOWN = "MVMISS_DIGESTS"


class Backbone(NamedTuple):
    """A pretrained network, for square images of about `size` pixels."""

    name: str
    size: int

    @property
    def content_key(self) -> tuple[str, int, str]:
        return self.name, self.size, digest(self.name, self.size)


def _architecture(name: str) -> str:
    return "resnet50" if name == SWAV else name.partition("@")[0].removeprefix("timm/")


def is_known(name: str) -> bool:
    import timm

    _, at, stage = name.partition("@")
    return timm.is_model(_architecture(name)) and (not at or stage.isdigit())


def check_name(name: str) -> str:
    """The architecture behind a backbone's name."""
    if not is_known(name):
        raise InputError(f"{name!r} is not a timm model. Choose one of `timm.list_models(pretrained=True)`.")
    return _architecture(name)


def create(name: str, size: int, pretrained: bool = True) -> nn.Module:
    """A timm model, or SwAV's ResNet-50, without its classifier and set up for square images of about `size`.

    A name such as "resnet18.a1_in1k@3" stops at that stage of timm's feature pyramid, which suits small images.
    """
    import timm

    architecture = check_name(name)
    try:
        with memory_errors():
            shape = {"img_size": input_size(name, size)} if _has_fixed_size(architecture) else {}
            build = functools.partial(timm.create_model, architecture, pretrained=pretrained and name != SWAV, **shape)
            stage = name.partition("@")[2]
            model = _UpToStage(build(features_only=True, out_indices=[int(stage)])) if stage else build(num_classes=0)
            if pretrained and name == SWAV:
                model.load_state_dict(_swav_weights())
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"The weights of {name} cannot be loaded ({cause}). {_remedy(error)}") from error
    model = model.to(device()).to(memory_format=torch.channels_last).eval()
    try:
        with torch.no_grad():
            model(torch.zeros(1, 3, *[input_size(name, size)] * 2, device=device()))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take images of {size} pixels ({error}). Give another image_size.") from error
    return model


class _UpToStage(nn.Module):
    """The mean of a stage's feature map."""

    def __init__(self, pyramid: Any) -> None:
        super().__init__()
        self.pyramid, self.pretrained_cfg = pyramid, pyramid.pretrained_cfg
        self.num_features = pyramid.feature_info.channels()[-1]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.pyramid(images)[-1].mean((2, 3))


def _swav_weights() -> dict[str, torch.Tensor]:
    stored = torch.hub.load_state_dict_from_url(SWAV_URL, map_location="cpu", weights_only=True)
    weights = {key.removeprefix("module."): value for key, value in stored.items()}
    return {key: value for key, value in weights.items() if not key.startswith(("projection_head", "prototypes"))}


def _remedy(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return "They cannot be stored: free some space, or point HF_HOME to a folder that you may write to."
    if isinstance(error, OSError) or type(error).__module__.startswith(("http", "huggingface_hub")):
        return (
            "They are downloaded once: check the network, copy the Hugging Face cache (HF_HOME) from a machine that "
            "has them, or name another backbone."
        )
    if isinstance(error, ImportError | AttributeError | TypeError):
        return "The installation is incomplete or mismatched: install mvmiss again, with newer timm and hub packages."
    return "Check the name against `timm.list_models(pretrained=True)`, or delete a damaged download from HF_HOME."


@functools.lru_cache(maxsize=2)
def frozen(name: str, size: int) -> nn.Module:
    return create(name, size).requires_grad_(False)


@functools.cache
def digest(name: str, size: int) -> str:
    """Of the pretrained weights, whatever timm calls them and in whatever order.

    A table of positions is left out: timm resamples it to the image size, which rounds differently between processors.
    """
    if known := _handed_down().get(f"{name} at {size}"):
        return known
    tensors = [tensor for key, tensor in frozen(name, size).state_dict().items() if "pos_embed" not in key]
    digests = [hashlib.sha256(t.cpu().contiguous().numpy()).digest() for t in tensors if t.is_floating_point()]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def hand_down(loaded: Iterable[Backbone]) -> dict[str, str]:
    """The environment in which a child process knows these digests, and so finds cached results without the weights."""
    return {_HANDED_DOWN: json.dumps({f"{name} at {size}": digest(name, size) for name, size in loaded})}


def is_handed_down(name: str) -> bool:
    """Whether a parent process has loaded this backbone. Asking timm instead costs seconds of imports."""
    return any(key.startswith(f"{name} at ") for key in _handed_down())


def _handed_down() -> dict[str, str]:
    return json.loads(os.environ.get(_HANDED_DOWN, "{}"))


def _has_fixed_size(architecture: str) -> bool:
    import timm

    settings = timm.get_pretrained_cfg(architecture)
    return bool(settings and settings.fixed_input_size)


def input_size(name: str, size: int) -> int:
    """`size`, raised to a whole number of patches for a model such as vit_small_patch14."""
    patch = name.partition("patch")[2].split("_")[0].split(".")[0].split("@")[0]
    return -(-size // int(patch)) * int(patch) if patch.isdigit() else size


def as_input(model: nn.Module, images: Sequence[np.ndarray]) -> torch.Tensor:
    """Rendered images as a batch, normalised as in the model's own training."""
    settings: dict = model.pretrained_cfg  # type: ignore[assignment]
    batch = (np.stack(images) - np.float32(settings["mean"])) / np.float32(settings["std"])
    return torch.from_numpy(batch).to(device()).permute(0, 3, 1, 2)
