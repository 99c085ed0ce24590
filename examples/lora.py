"""headway run examples/lora.yaml --plugin examples/lora.py"""

from pydoc_data.topics import topics

from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

from headway import Task, benchmark

NAME = "distilbert/distilgpt2"


def build_model(rank):
    return get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), LoraConfig(r=rank, fan_in_fan_out=True))


@benchmark
def lora(rank: int = 8, sentence_count: int = 160) -> Task:
    """Fine-tunes distilgpt2 on sentences from Python's help topics, padded to the longest of each batch."""
    tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
    sentences = list(dict.fromkeys(" ".join(" ".join(topics.values()).split()).split(". ")))[:sentence_count]
    items = [tokenizer(sentence, truncation=True, max_length=32) for sentence in sentences]
    collator, val_count = DataCollatorForLanguageModeling(tokenizer, mlm=False), sentence_count // 5
    train, val = (DataLoader(split, 4, collate_fn=collator) for split in (items[val_count:], items[:val_count]))
    return Task(lambda: build_model(rank), compute_loss=lambda model, batch: model(**batch).loss, train=train, val=val)
