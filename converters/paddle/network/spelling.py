"""A function's name in the v1 and v2 APIs."""

from converters.paddle.network.layer import current

NETWORKS: set[str] = set()  # the functions of the `networks` module


def v2_name(name: str) -> str:
    """What paddle.v2 calls a function of v1's."""
    if name == "maxid_layer":
        return "max_id"
    if name in ("cross_entropy", "multi_binary_label_cross_entropy", "cross_entropy_with_selfnorm"):
        return name + "_cost"
    return name.removesuffix("_layer").removesuffix("_evaluator")


def spelled(name: str, v2: bool | None = None) -> str:
    """One of v1's names as the config would write it, for a fix. By default, for the config that is running."""
    if not (current().v2 if v2 is None else v2):
        return name
    for ending, module in (("Activation", "activation"), ("Pooling", "pooling"), ("Attr", "attr")):
        if name.endswith(ending):
            return f"paddle.{module}.{name.removesuffix(ending)}"
    if name in NETWORKS:
        return f"paddle.networks.{name}"
    return f"paddle.{'evaluator' if name.endswith('_evaluator') else 'layer'}.{v2_name(name)}"
