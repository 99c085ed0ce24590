"""The rules of runs whose parameters are updated by user code."""

from headway_workers.optimizers.base import Rule


class PluginRule(Rule):
    """The rule of every `@optimizer` plug-in. `RunHyperparameters.optimizer` names the plug-in and its options."""

    name = "plugin"
    is_first_order = True
    state_copy_count = 2  # an estimate, equal to Adam's


class TrialRule(Rule):
    """The rule of a `@trial` function or a script, whose training loop is the user's."""

    name = "trial"
    is_first_order = True
    state_copy_count = 0


PLUGIN_RULE, TRIAL_RULE = PluginRule(), TrialRule()
