import importlib.metadata
import os

os.environ["SOFTNPU_DEVICES"] = "2"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ.setdefault("SOFTNPU_MEMORY", "4G")

import pytest
import torch

import torch_npu

# The CUDA builds of some versions of torch pin a Triton that softnpu does not run.
if not importlib.metadata.version("triton").startswith(("3.6.", "3.7.")):
    collect_ignore_glob = ["test_triton*.py"]


@pytest.fixture(autouse=True)
def _seeded_and_drained():
    torch.manual_seed(0)
    yield
    # A fault that a test leaves behind fails that test, not the next.
    for device in range(torch.npu.device_count()):
        torch.npu.synchronize(device)


@pytest.fixture(params=torch_npu._C.available_isas())
def isa(request):
    assert torch_npu._C.select_isa(request.param)
    yield
    torch_npu._C.select_isa(torch_npu._C.available_isas()[-1])


@pytest.fixture
def internal_formats():
    torch.npu.config.allow_internal_format = True
    yield
    torch.npu.config.allow_internal_format = False


@pytest.fixture
def tiny_llama():
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=199,
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.2,
    )
    return AutoModelForCausalLM.from_config(config)
