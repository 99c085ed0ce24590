"""The registry of optimizers."""

from importlib import import_module

from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import PLUGIN_RULE, TRIAL_RULE

_MODULES = ("momentum", "torch_sgd", "adaptive", "lion", "muon", "hessian_free")

OPTIMIZERS: dict[str, Optimizer] = {
    optimizer.name: optimizer for name in _MODULES for optimizer in import_module(f"{__name__}.{name}").OPTIMIZERS
}
RULES = {rule.name: rule for rule in (*(optimizer.rule for optimizer in OPTIMIZERS.values()), PLUGIN_RULE, TRIAL_RULE)}
DEFAULT_OPTIMIZER_NAMES = ("sgd", "nag")  # of a plug-in benchmark whose `defaults` list no optimizer
PROBE_RULE = OPTIMIZERS["cm"].rule  # trains a plug-in benchmark during its validation
