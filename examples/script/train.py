"""An ordinary training script, which knows nothing of Headway. Run it with: headway run examples/script/sweep.yaml"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

parser = argparse.ArgumentParser()
for name, default in {"lr": 0.1, "momentum": 0.9, "width": 64, "epochs": 5, "seed": 0}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
args = parser.parse_args()

torch.manual_seed(args.seed)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
model = nn.Sequential(nn.Linear(64, args.width), nn.ReLU(), nn.Linear(args.width, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=args.momentum)
for epoch in range(1, args.epochs + 1):
    for batch in torch.randperm(1400).split(50):
        optimizer.zero_grad()
        cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    print(f"epoch={epoch} val_loss={cross_entropy(model(images[1400:]), labels[1400:]).item()}")
