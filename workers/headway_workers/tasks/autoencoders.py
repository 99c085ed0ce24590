"""Deep autoencoders with an untied decoder and a linear code layer."""

from pathlib import Path

import numpy as np
from torch import nn

from headway_workers.benchmarks.autoencoders import AUTOENCODER_DATASETS, get_autoencoder_widths
from headway_workers.configs import DatasetInfo
from headway_workers.core.losses import LogisticCrossEntropy, SquaredError
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig
from headway_workers.tasks.dense import build_dense_network, scale_pixels


def build_autoencoder_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    """Build an autoencoder. The model outputs pixel logits, except on Faces, whose pixels are unbounded."""
    train, test = AUTOENCODER_DATASETS[config.name].read_images(dataset, data_dir)
    layers, has_logits, squared_error = config.options["layers"], config.name != "faces", SquaredError()
    widths = get_autoencoder_widths(train.shape[1], layers)
    activation = nn.Tanh if config.options["activation"] == "tanh" else nn.Sigmoid
    error_measure = (lambda logits, targets: squared_error(logits.sigmoid(), targets)) if has_logits else squared_error
    return Task(
        model=lambda: build_dense_network(widths, activation, linear={len(layers)}),
        loss=LogisticCrossEntropy() if has_logits else squared_error,
        train=train,
        test=test,
        measures={"error": error_measure},
        prepare=scale_pixels if train.dtype == np.uint8 else None,
        additive=True,
    )
