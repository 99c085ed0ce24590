"""The parts of spec error messages that name built-in optimizers or their options."""

# Unknown optimizer names whose closest match by spelling is misleading: input -> (required name, suggestion).
NAME_SUGGESTIONS = {"momentum": ("cm", "'cm' or 'nag'"), "nesterov": ("nag", "'nag'")}
# The options that correspond to torch's `eps`.
DENOMINATOR_OPTIONS = ("adam_eps", "rmsprop_eps", "adagrad_eps")
# Hints for arguments of torch.optim that only some optimizers have.
OPTION_HINTS = {
    "dampening": "Only optimizer: torch-sgd has dampening. 'cm' and 'nag' correspond to torch's dampening=0.",
    "nesterov": "For Nesterov momentum, use optimizer: nag, or torch-sgd with nesterov: true.",
    "decoupled_weight_decay": "For decoupled weight decay, use optimizer: adamw.",
}
