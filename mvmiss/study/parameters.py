"""What each of the notebooks' parameters may be. A notebook checks its own at once, and make checks all before any."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

from mvmiss.base.errors import InputError, listing

STUDIES = ("views", "cubes")


class Rule(NamedTuple):
    description: str
    holds: Callable[[Any], object]


def whole(low: int, high: int | None = None) -> Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= (high or int(value))

    return Rule(f"a whole number from {low} " + (f"to {high}" if high else "up"), holds)


def number(description: str, within: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, Real) and not isinstance(value, bool) and within(value))


def one_of(*names: str) -> Rule:
    return Rule(f"one of {listing(names)}", lambda value: isinstance(value, str) and value in names)


def optional(rule: Rule) -> Rule:
    return Rule(f"{rule.description}, or None (null in a profile)", lambda value: value is None or rule.holds(value))


def list_of(rule: Rule, least: int = 1) -> Rule:
    def holds(values: Any) -> bool:
        if not isinstance(values, list | tuple | range):
            return False
        return len(values) >= least and all(map(rule.holds, values)) and len(set(map(repr, values))) == len(values)

    return Rule(f"a {'non-empty ' * least}list without repeats, each {rule.description}", holds)


def _is_method(entry: Any) -> bool:
    from mvmiss.study.cubes import named_methods

    return isinstance(entry, str | dict) and bool(named_methods([entry]))  # which names a wrong option itself


def _is_backbone(name: Any) -> bool:
    from mvmiss.views.backbones import check_name, is_handed_down

    return isinstance(name, str) and (is_handed_down(name) or bool(check_name(name)))


_PATH = optional(Rule("a path", lambda value: isinstance(value, str | PathLike)))
_METHOD = Rule("a method's name or a mapping such as {method: tucker, rank: 5}", _is_method)
_BACKBONE = Rule("a timm model's name", _is_backbone)
_FILL_RATIO = number("a share between 0 and 1, such as 0.04", lambda value: 0 < value < 1)
_TRAINING = {
    "finetune": Rule("true or false", lambda value: isinstance(value, bool)),
    "epochs": whole(1),
    "learning_rate": number("a number between 0 and 10", lambda value: 0 < value < 10),
    "schedule": one_of("constant", "one-cycle"),
    "patience": optional(whole(1)),
    "batch": optional(whole(2)),
    "momentum": number("a number from 0 to below 1", lambda value: 0 <= value < 1),
    "weight_decay": number("a number from 0 up", lambda value: value >= 0),
}
_SWITCH = _TRAINING["finetune"]
_REQUIRED = ("backbone", "finetune", "epochs", "learning_rate")
RULES: dict[str, Rule | dict[str, Rule]] = {
    "studies": list_of(one_of(*STUDIES)),
    "verdicts": _SWITCH,
    "seed": whole(0, 2**31),
    "data": _PATH,
    "bands": optional(Rule("a mapping such as {aerial: [4, 3, 2]}", lambda value: isinstance(value, dict))),
    "chip_step": whole(1, 10),
    "image_size": optional(whole(32, 1024)),
    "folds": whole(1, 5),
    "backbones": list_of(_BACKBONE),
    "frozen_backbones": list_of(_BACKBONE, least=0),
    "heads": {name: rule for name, rule in _TRAINING.items() if name != "finetune"},
    "reuse_networks": _SWITCH,
    "training": _TRAINING,
    "retrieval": _TRAINING | {"backbone": _BACKBONE, "projection": optional(whole(2))},
    "ks": list_of(whole(1)),
    "features": one_of("auto", "fast", "plain"),
    "missing_shares": list_of(number("a share from 0 to 1", lambda value: 0 <= value <= 1), least=0),
    "scene": _PATH,
    "labels": _PATH,
    "scene_options": dict.fromkeys(("variable", "axes", "bands", "nodata"), Rule("as for read_cube", lambda _: True)),
    "crop": optional(whole(20)),
    "band_step": whole(1, 100),
    "methods": list_of(_METHOD),
    "tuned": list_of(_METHOD, least=0),
    "peers": list_of(_METHOD, least=0),
    "fills": list_of(_FILL_RATIO),
    "table_fills": list_of(_FILL_RATIO),
    "masks": whole(1),
    "sweep_masks": whole(1),
    "split_seeds": whole(1),
    "training_shares": list_of(number("a share above 0 and up to 1", lambda value: 0 < value <= 1)),
    "mosaics": list_of(Rule("a square from 4 to 256", lambda value: value in [n * n for n in range(2, 17)]), least=0),
}


def check_parameters(values: Mapping[str, Any]) -> None:
    """Check those of the `values` that are parameters. A notebook passes its `globals()`."""
    for name, rule in RULES.items():
        if name in values:
            _check(name, values[name], rule)
    retrieval = values.get("retrieval")
    if retrieval and not retrieval["finetune"] and not retrieval.get("projection"):
        raise InputError("Frozen towers have nothing to train. Give retrieval.projection a width, such as 128.")


def _check(name: str, value: Any, rule: Rule | dict[str, Rule]) -> None:
    if isinstance(rule, Rule):
        if not rule.holds(value):
            raise InputError(f"The parameter {name} is {value!r}, but must be {rule.description}.")
        return
    if not isinstance(value, dict) or set(value) - set(rule):
        raise InputError(f"The parameter {name} is {value!r}, but must be a mapping with some of {listing(rule, 20)}.")
    if lacking := [key for key in _REQUIRED if key in rule and key not in value]:
        raise InputError(f"The parameter {name} lacks {listing(lacking)}.")
    for key, inner in value.items():
        _check(f"{name}.{key}", inner, rule[key])
