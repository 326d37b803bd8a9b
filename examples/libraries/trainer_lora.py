"""Transformers' Trainer with a PEFT LoRA adapter. It picks the device, saves and resumes."""

import tempfile
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def train(folder: str, resume: str | None) -> Any:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model = get_peft_model(
        LlamaForCausalLM(config), LoraConfig(target_modules=["q_proj", "v_proj"])
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (16, 12))]
    settings = TrainingArguments(
        folder, max_steps=6, save_steps=3, logging_steps=1, learning_rate=0.02, disable_tqdm=True
    )
    trainer = Trainer(model, settings, train_dataset=rows)
    trainer.train(resume)
    return trainer


with tempfile.TemporaryDirectory() as folder:
    whole, resumed = train(folder, None), train(folder, f"{folder}/checkpoint-3")
for first, second in zip(whole.model.parameters(), resumed.model.parameters(), strict=True):
    torch.testing.assert_close(first, second)
print(whole.model.device.type, *(row["loss"] for row in resumed.state.log_history if "loss" in row))
