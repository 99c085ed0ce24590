"""headway run examples/lbfgs.yaml --plugin examples/lbfgs.py --plugin examples/mlp.py"""

import torch

from headway import optimizer


@optimizer
def lbfgs(model, lr, history_size: int = 10):
    """L-BFGS with a line search. One update is up to five iterations on one batch."""
    return torch.optim.LBFGS(model.parameters(), lr, 5, history_size=history_size, line_search_fn="strong_wolfe")
