"""A training loop that resumes from its checkpoint. Its spec is the line `benchmark: digits-loop`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import headway


@headway.trial(goals={"val_loss": "minimize"}, defaults={"lr": [0.3, 0.1, 0.03], "seeds": 2})
def digits_loop(lr, seed, momentum=0.9, epochs=5, width: int = 64):
    torch.manual_seed(seed)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
    path, last_epoch = headway.get_checkpoint_directory() / "state.pt", 0
    if path.exists():
        last_epoch, model_state, optimizer_state, rng_state = torch.load(path)
        model.load_state_dict(model_state)
        optimizer.load_state_dict(optimizer_state)
        torch.set_rng_state(rng_state)
    for epoch in range(last_epoch + 1, epochs + 1):
        for batch in torch.randperm(1400).split(50):
            optimizer.zero_grad()
            cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        torch.save((epoch, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()), path)
        headway.report(epoch, val_loss=cross_entropy(model(images[1400:]), labels[1400:]))
