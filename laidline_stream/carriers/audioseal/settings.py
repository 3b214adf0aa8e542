"""A checkpoint's settings that no tensor shows. We run one choice of each, and refuse the rest."""

import re
from typing import Any

from laidline_stream.carriers.audioseal.checkpoint import Checkpoint, Inert

_GENERAL: dict[str, list[Any]] = {"normalizer": [False], "sample_rate": [16000]}
_NETWORK: dict[str, list[Any]] = {
    "activation": ["ELU"],
    "activation_params": [{"alpha": 1}, {}],
    "causal": [False],
    "pad_mode": ["constant"],
    "norm": ["weight_norm", "none"],
    "norm_params": [{}],
    "final_activation": [None],
    "trim_right_ratio": [1],
}
# The tensors' names and shapes show these, or they have no effect given the others.
_HARMLESS = {
    *("channels", "dimension", "n_filters", "n_residual_layers", "ratios", "compress", "lstm"),
    *("kernel_size", "last_kernel_size", "residual_kernel_size", "dilation_base", "true_skip"),
    *("disable_norm_outer_blocks", "output_dim", "final_activation_params"),
}
_PARTS = ("encoder", "decoder", "detector")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_DEPTH = 8
_PLAIN = (str, int, float, dict)


def check_settings(checkpoint: Checkpoint) -> None:
    """Raises `LaidlineError`. Settings about training alone are not looked at."""
    root = _content(checkpoint.settings)
    if not isinstance(root, dict):
        return

    def resolved(value: Any) -> Any:
        for _ in range(_MOST_DEPTH):
            value = _content(value)
            if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
                break
            value = root
            for name in reference[1].split("."):
                value = table(value).get(name, reference[0])
        return value

    def table(value: Any) -> dict[Any, Any]:
        return found if isinstance(found := _content(value), dict) else {}

    seanet = table(resolved(root.get("seanet")))
    parts = [seanet, *(table(resolved(at.get(part))) for at in (root, seanet) for part in _PARTS)]
    settings = [(name, root[name]) for name in _GENERAL if name in root]
    settings += [item for part in parts for item in part.items()]
    for name, saved in settings:
        if name in _HARMLESS or name in _PARTS:
            continue
        if isinstance(value := resolved(saved), dict):
            value = {key: resolved(item) for key, item in value.items()}
        allowed = (_GENERAL | _NETWORK).get(name, [])
        if value is not None and not (isinstance(value, _PLAIN) and value in allowed):
            shown = repr(value) if isinstance(value, str | int | float) else "a value"
            only = f"only {allowed[0]!r} is" if allowed else "that setting is not"
            raise checkpoint.error(f"it sets {name} to {shown:.40}, and {only} supported")


def _content(value: Any) -> Any:
    """What an OmegaConf container or node holds, or any other object's attributes."""
    if isinstance(value, Inert) and isinstance(state := value.state, dict):
        return state.get("_content", state.get("_val", state))
    return value
