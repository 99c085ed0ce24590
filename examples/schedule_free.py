"""headway run examples/schedule_free.yaml --plugin examples/schedule_free.py"""

from schedulefree import AdamWScheduleFree

from headway import optimizer


@optimizer
def schedule_free(model, lr, momentum, weight_decay, warmup_steps: int = 30):
    """AdamW with iterate averaging in place of a schedule. Headway calls its train() and eval()."""
    options = {"weight_decay": weight_decay, "warmup_steps": warmup_steps}
    return AdamWScheduleFree(model.parameters(), lr, betas=(momentum, 0.999), **options)
