"""Unchanged Hugging Face models."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def greedy(model, tokens, mask):
    options = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    return model.generate(
        tokens.to(model.device), attention_mask=mask.to(model.device), **options
    ).tolist()


def test_greedy_tokens_equal_the_cpus(tiny_llama):
    model = tiny_llama
    tokens, mask = torch.randint(3, 199, (2, 9)), torch.arange(9) >= torch.tensor([[0], [4]])
    expected = greedy(model, tokens, mask.long())
    assert greedy(model.to("npu"), tokens, mask.long()) == expected


@pytest.mark.full
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_greedy_tokens_of_real_models(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = AutoTokenizer.from_pretrained(name)("The sky is blue because", return_tensors="pt")
    expected = greedy(model, inputs.input_ids, inputs.attention_mask)
    assert greedy(model.to("npu"), inputs.input_ids, inputs.attention_mask) == expected


def test_training_gives_the_cpus_losses(tiny_llama):
    model = tiny_llama
    tokens = torch.randint(199, (4, 33))

    def train(model):
        optimizer, batch, losses = (
            torch.optim.AdamW(model.parameters()),
            tokens.to(model.device),
            [],
        )
        for _ in range(4):
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    assert train(copy.deepcopy(model).to("npu")) == pytest.approx(train(model), rel=1e-4)


def test_tied_weights_stay_tied(tiny_llama):
    model = tiny_llama
    model.to("npu")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.lm_head.weight.is_npu
