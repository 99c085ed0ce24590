"""The parameter names of a training loop that receive a spec field rather than an option."""

SEED = "seed"
_FIELDS_BY_PARAMETER = {
    **dict.fromkeys(("lr", "learning_rate"), "epsilon"),  # a loop's own `epsilon` is rarely a learning rate
    **dict.fromkeys(("momentum", "mu_max"), "mu_max"),
    **{name: name for name in ("weight_decay", "batch_size", "updates", "epochs", SEED)},
}


def find_spec_field(parameter_name: str) -> str | None:
    """Return the spec field that the parameter receives, `SEED`, or None if the parameter is an option."""
    return _FIELDS_BY_PARAMETER.get(parameter_name.replace("-", "_"))
