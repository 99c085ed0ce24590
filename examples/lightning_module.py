"""headway run examples/lightning_module.yaml --plugin examples/lightning_module.py"""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from headway import Task, benchmark


class Autoencoder(lightning.LightningModule):
    def __init__(self, code_size):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, code_size))
        self.decoder = nn.Sequential(nn.Linear(code_size, 128), nn.ReLU(), nn.Linear(128, 64))

    def training_step(self, batch, batch_index):
        (images,) = batch
        loss = nn.functional.mse_loss(self.decoder(self.encoder(images + 0.1 * torch.randn_like(images))), images)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_index):
        (images,) = batch
        self.log("val_loss", nn.functional.mse_loss(self.decoder(self.encoder(images)), images))

    def configure_optimizers(self):  # for Lightning's Trainer; in a sweep, the spec selects the optimizer
        return torch.optim.AdamW(self.parameters())


@benchmark
def denoiser(code_size: int = 8) -> Task:
    """A denoising autoencoder on scikit-learn's copy of the UCI handwritten digits."""
    train, val = random_split(TensorDataset(torch.tensor(load_digits().data / 16).float()), [0.8, 0.2])
    return Task.from_lightning(lambda: Autoencoder(code_size), DataLoader(train, 64, shuffle=True), DataLoader(val, 64))
