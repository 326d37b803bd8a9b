"""Small random models on disk, each with prompts and Transformers' greedy tokens for them."""

import copy
import json
from dataclasses import dataclass

import torch
from safetensors.torch import save_file
from transformers import (
    AutoModelForCausalLM,
    DeepseekV3Config,
    Qwen3Config,
    Qwen3MoeConfig,
    Qwen3NextConfig,
)

VOCABULARY, NEW_TOKENS = 512, 8
_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "initializer_range": 0.06,
    "max_position_embeddings": 1024,
}


@dataclass
class Case:
    path: str
    prompts: list
    expected: list


def greedy(model, prompts, count=NEW_TOKENS):
    """The new tokens, and for each prompt the least lead that one had over the next best."""
    tokens, leads = prompts, []
    with torch.no_grad():
        for _ in range(count):
            best = model(tokens, logits_to_keep=1).logits[:, -1].topk(2)
            tokens = torch.cat([tokens, best.indices[:, :1]], 1)
            leads.append(best.values[:, 0] - best.values[:, 1])
    return tokens[:, prompts.shape[1] :], torch.stack(leads).amin(0)


def case_for(model, path, lengths=(5, 12, 19, 30), prefix=0, candidates=24):
    """Of each length, takes the prompt whose tokens are least likely to be changed by rounding."""
    generator = torch.Generator().manual_seed(0)
    shared = torch.randint(VOCABULARY, (prefix,), generator=generator).expand(candidates, -1)
    case = Case(str(path), [], [])
    for length in lengths:
        own = torch.randint(VOCABULARY, (candidates, length), generator=generator)
        prompts = torch.cat([shared, own], 1)
        tokens, leads = greedy(model, prompts)
        case.prompts.append(prompts[leads.argmax()].tolist())
        case.expected.append(tokens[leads.argmax()].tolist())
    return case


def _built(config):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.7, 1.3)
    return model.half().float()


def dense():
    return _built(Qwen3Config(**_SHAPE))


def mixture_of_experts():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    model = _built(Qwen3MoeConfig(**_SHAPE, **experts, norm_topk_prob=True))
    with torch.no_grad():
        for layer in model.model.layers:
            # An expert that barely makes the choice then has next to no weight.
            layer.mlp.gate.weight *= 4
    return model


def deepseek_v3():
    """Latent attention with the real head sizes, a dense layer, then grouped and shared experts."""
    shape = {name: size for name, size in _SHAPE.items() if name != "head_dim"}
    shape |= {"num_attention_heads": 8, "num_key_value_heads": 8, "q_lora_rank": 192}
    experts = {"n_routed_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    experts |= {"n_group": 4, "topk_group": 2, "first_k_dense_replace": 1}
    # vLLM reads these two from the checkpoint, and Transformers takes them for granted.
    routing = {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}
    model = _built(DeepseekV3Config(**shape, **experts, **routing))
    model.model.layers[1].mlp.gate.e_score_correction_bias.copy_(torch.rand(16).half() / 4)
    return model


def qwen3_next():
    """Three layers of the gated delta rule and one of gated attention, each with experts."""
    shape = _SHAPE | {"num_hidden_layers": 4, "head_dim": 256}
    linear = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    model = _built(
        Qwen3NextConfig(**shape, **linear, **experts, shared_expert_intermediate_size=256)
    )
    with torch.no_grad():
        for layer in model.model.layers:
            layer.mlp.gate.weight *= 4
        for layer in model.model.layers[:3]:
            # By default the state decays at once, and a wrong state would then go unseen.
            layer.linear_attn.A_log.copy_(torch.tensor([-4.0, -3.0, -2.0, -1.0]))
    return model


def save(model, path):
    copy.deepcopy(model).half().save_pretrained(path)
    return path


def _projections(model):
    return {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}


def merge_new_adapter(model, path, rank=16):
    """Saves a random LoRA adapter as PEFT would, and adds it to the model's weights."""
    tensors = {}
    for name, layer in _projections(model).items():
        down = (torch.randn(rank, layer.in_features) * 0.08).half()
        up = (torch.randn(layer.out_features, rank) * 0.08).half()
        tensors[f"base_model.model.{name}.lora_A.weight"] = down
        tensors[f"base_model.model.{name}.lora_B.weight"] = up
        layer.weight.data += 2 * up.float() @ down.float()
    targets = sorted({name.rpartition(".")[2] for name in _projections(model)})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": targets}
    (path / "adapter_config.json").write_text(json.dumps(config))
    save_file(tensors, path / "adapter_model.safetensors")
    return path


def quantize_and_save(model, path, input_scale=1 / 16, input_offset=3):
    """Saves the model in ModelSlim's W8A8 form, and makes it compute with the same rounding."""

    def round_input(layer, inputs):
        steps = (inputs[0] / input_scale + input_offset).round().clamp(-128, 127)
        return (steps - input_offset) * input_scale

    tensors = {name: weight.half() for name, weight in model.state_dict().items()}
    kinds = dict.fromkeys(tensors, "FLOAT")
    for name, layer in _projections(model).items():
        scale = (layer.weight.data.abs().amax(1, keepdim=True) / 127).half()
        weight = (layer.weight.data / scale).round().clamp(-127, 127)
        layer.weight.data = weight * scale
        layer.register_forward_pre_hook(round_input)
        own = {
            "weight": weight.to(torch.int8),
            "weight_scale": scale,
            "weight_offset": torch.zeros_like(scale),
            "input_scale": torch.tensor([input_scale]).half(),
            "input_offset": torch.tensor([input_offset], dtype=torch.int8),
            "quant_bias": (-input_offset * weight.sum(1)).int(),
            "deq_scale": (scale.float().flatten() * input_scale).view(torch.int32).long(),
        }
        tensors |= {f"{name}.{key}": value for key, value in own.items()}
        kinds |= {f"{name}.{key}": "W8A8" for key in own}
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(path)
    save_file(tensors, path / "model.safetensors")
    (path / "quant_model_description.json").write_text(json.dumps(kinds))
    return path
