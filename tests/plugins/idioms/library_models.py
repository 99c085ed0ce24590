"""Small models from torchvision, timm and transformers, built from configurations without a download.

Each function imports its own library, since the imports take seconds.
"""

import torch
from idiom_tasks import (
    CLASS_COUNT,
    VOCABULARY_SIZE,
    WIDTH,
    compute_token_loss,
    make_image_data,
    make_image_task,
    make_language_task,
    make_task,
)
from torch import nn

from headway import Task, benchmark


@benchmark
def torchvision_efficientnet() -> Task:
    """Stochastic depth, squeeze-and-excitation, batch normalization and in-place operations."""
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    blocks = [MBConvConfig(2, 3, 1, 8, 8, 2)]
    return make_image_task(
        lambda: EfficientNet(blocks, dropout=0.1, stochastic_depth_prob=0.4, num_classes=CLASS_COUNT, last_channel=8)
    )


@benchmark
def torchvision_vision_transformer() -> Task:
    from torchvision.models import VisionTransformer

    return make_image_task(lambda: VisionTransformer(6, 3, 1, 2, WIDTH, WIDTH, dropout=0.1, num_classes=CLASS_COUNT))


@benchmark
def torchvision_transforms() -> Task:
    from torchvision.transforms import v2

    images, labels = make_image_data()
    transform = v2.Compose([v2.RandomCrop(6, padding=1), v2.RandomHorizontalFlip(), v2.RandomErasing()])

    class TransformedImages(torch.utils.data.Dataset):
        def __len__(self):
            return 70

        def __getitem__(self, index):
            return transform(images[index]), int(labels[index])

    def build_model():
        return nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), CLASS_COUNT))

    return make_task(build_model, nn.CrossEntropyLoss(), images, labels, train=TransformedImages())


@benchmark
def timm_checkpointed_vision_transformer() -> Task:
    from timm.models import VisionTransformer

    def build_model():
        model = VisionTransformer(
            img_size=6, patch_size=3, num_classes=CLASS_COUNT, embed_dim=WIDTH, depth=2, num_heads=2, drop_path_rate=0.2
        )
        model.set_grad_checkpointing()
        return model

    return make_image_task(build_model)


@benchmark
def timm_frozen_resnet() -> Task:
    """`freeze` replaces the batch normalization of the stem with `FrozenBatchNorm2d`."""
    from timm.models.resnet import BasicBlock, ResNet
    from timm.utils import freeze

    def build_model():
        model = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=CLASS_COUNT, channels=(4, 4, 4, 4), act_layer=nn.SiLU)
        freeze(model, ["conv1", "bn1"])
        return model

    return make_image_task(build_model, size=12)


def compute_output_loss(outputs, labels):
    return compute_token_loss(outputs.logits, labels)


@benchmark
def transformers_checkpointed_gpt2() -> Task:
    """Tied embeddings, activation checkpointing, an output object, and a root in evaluation mode."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def build_model():
        config = GPT2Config(
            vocab_size=VOCABULARY_SIZE,
            n_positions=8,
            n_embd=WIDTH,
            n_layer=1,
            n_head=2,
            bos_token_id=1,
            eos_token_id=2,
            initializer_range=0.2,
            use_cache=False,
        )
        model = GPT2LMHeadModel(config)
        model.gradient_checkpointing_enable()
        return model.eval()

    return make_language_task(build_model, compute_output_loss)


TRANSFORMER_FIELDS = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 8,
    "initializer_range": 0.2,
}


@benchmark
def transformers_bert() -> Task:
    """A padding index, a tied decoder and non-persistent buffers."""
    from transformers import BertConfig, BertForMaskedLM

    return make_language_task(lambda: BertForMaskedLM(BertConfig(**TRANSFORMER_FIELDS)), compute_output_loss)


@benchmark
def transformers_llama() -> Task:
    """Rotary embeddings, grouped-query attention, and a key-value cache in the outputs."""
    from transformers import LlamaConfig, LlamaForCausalLM

    return make_language_task(
        lambda: LlamaForCausalLM(LlamaConfig(**TRANSFORMER_FIELDS, num_key_value_heads=1)), compute_output_loss
    )
