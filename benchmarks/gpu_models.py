"""A user's plug-in file: the models and optimizers that gpu.py and gpu_service.py time. The data is random."""

import torch
from torch import nn
from torch.nn import functional

from headway import Task, benchmark, optimizer
from headway_workers.tasks.resnets import build_resnet

VOCABULARY_SIZE, VAL_SAMPLE_COUNT, HEAD_SIZE = 128, 16, 32


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(2, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        attention = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attention.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


class Gpt(nn.Module):
    def __init__(self, width, depth, length):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY_SIZE, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY_SIZE))

    def forward(self, tokens):
        return self.head(self.blocks(self.tokens(tokens) + self.positions.weight))


class LstmLanguageModel(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.tokens, self.head = nn.Embedding(VOCABULARY_SIZE, width // 2), nn.Linear(width, VOCABULARY_SIZE)
        self.lstm = nn.LSTM(width // 2, width, batch_first=True)

    def forward(self, tokens):
        return self.head(self.lstm(self.tokens(tokens))[0])


def build_convnet(width):
    layers = []
    for in_channels, out_channels in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * width, 10))


def compute_token_loss(logits, targets):
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def build_token_task(build_model, length, sample_count):
    splits = (torch.randint(VOCABULARY_SIZE, (count, length + 1)) for count in (sample_count, VAL_SAMPLE_COUNT))
    train, val = ((tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()) for tokens in splits)
    return Task(build_model, compute_token_loss, train=train, val=val)


def build_image_task(build_model, sample_count):
    def build_channels_last_model():
        return build_model().to(memory_format=torch.channels_last)

    counts = (sample_count, VAL_SAMPLE_COUNT)
    train, val = ((torch.randn(count, 3, 32, 32), torch.randint(10, (count,))) for count in counts)
    return Task(build_channels_last_model, functional.cross_entropy, train=train, val=val)


@benchmark
def convnet(width: int = 32, sample_count: int = 8192) -> Task:
    """Three convolutions with batch normalization, on 32 x 32 images."""
    return build_image_task(lambda: build_convnet(width), sample_count)


@benchmark
def resnet18(width: int = 64, sample_count: int = 8192) -> Task:
    """ResNet18 on 32 x 32 images."""
    return build_image_task(lambda: build_resnet((2, 2, 2, 2), width), sample_count)


@benchmark
def gpt(width: int = 128, depth: int = 4, length: int = 64, sample_count: int = 8192) -> Task:
    """A causal transformer with fused attention."""
    return build_token_task(lambda: Gpt(width, depth, length), length, sample_count)


@benchmark
def lstm(width: int = 256, length: int = 64, sample_count: int = 8192) -> Task:
    """A language model on `nn.LSTM`."""
    return build_token_task(lambda: LstmLanguageModel(width), length, sample_count)


class ForeachRmsprop(torch.optim.Optimizer):
    """An optimizer that is written without regard to CUDA graphs: it reads `lr` as a Python number."""

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            parameters = group["params"]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["square"] = torch.zeros_like(parameter)
            gradients, squares = [p.grad for p in parameters], [self.state[p]["square"] for p in parameters]
            torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 0.01)
            denominators = torch._foreach_sqrt(squares)
            torch._foreach_add_(denominators, 1e-6)
            torch._foreach_addcdiv_(parameters, gradients, denominators, -group["lr"])
        return loss


@optimizer
def user_sgd(model, lr):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9, nesterov=True, fused=True)


@optimizer
def user_adamw(model, lr):
    return torch.optim.AdamW(model.parameters(), lr, fused=True)


@optimizer
def user_rmsprop(model, lr):
    return ForeachRmsprop(model.parameters(), {"lr": lr})
