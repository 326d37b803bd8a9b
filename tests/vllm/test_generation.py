"""Unmodified vLLM and vllm-ascend give Transformers' greedy tokens."""

import pytest
import torch

import tiny_models

GRAPH_MODES = ["FULL_AND_PIECEWISE", "PIECEWISE", "FULL_DECODE_ONLY"]
# The checker passes only what is right in every order; `lazy` tries the least usual one.
STRICTLY = ["--check", "--schedule=lazy", "--limits=strict"]
EXPERT_PARALLEL = {"tensor_parallel_size": 2, "enable_expert_parallel": True, "enforce_eager": True}


def graphs(mode):
    return {"compilation_config": {"cudagraph_mode": mode}}


@pytest.mark.parametrize("options", [[], STRICTLY], ids=["plain", "checked"])
def test_eager(check, dense, options):
    (traced,) = check(dense, *options, enforce_eager=True)["traced"]
    assert "_triton_rope" in traced and "graph_replay" not in traced


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_graphs(check, dense, mode):
    assert "graph_replay" in check(dense, **graphs(mode))["traced"][0]


def test_graphs_pass_the_checker_at_a_second_start(check, dense):
    for _ in range(2):  # The second finds what the first left in vLLM's cache.
        assert "graph_replay" in check(dense, *STRICTLY)["traced"][0]


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend310P3"])
def test_prefix_caching_and_chunked_prefill(check, dense, chip):
    case = tiny_models.case_for(tiny_models.dense(), dense.path, (3, 40), prefix=270, candidates=8)
    options = {"enable_prefix_caching": True, "enable_chunked_prefill": True, "enforce_eager": True}
    result = check(case, f"--soc={chip}", **options, max_num_batched_tokens=96)
    assert result["cached"][1] == [256, 256]


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910_9391"])
def test_other_chips(check, dense, chip):
    (traced,) = check(dense, f"--soc={chip}", enforce_eager=True)["traced"]
    assert ("_npu_flash_attention_v3" in traced) == (chip == "Ascend310P3")


def test_ngram_speculation(check, dense):
    """Each prompt starts with its own last token and the answer, so that drafts are accepted."""
    model, case = tiny_models.dense(), tiny_models.Case(dense.path, [], [])
    for prompt in dense.prompts:
        history = torch.randint(tiny_models.VOCABULARY, (24, 4))
        rest = torch.tensor(prompt * 4).expand(24, -1)
        answers, _ = tiny_models.greedy(model, torch.cat([history, rest], 1))
        prompts = torch.cat([rest[:, -1:], answers[:, :3], rest], 1)
        tokens, leads = tiny_models.greedy(model, prompts)
        best = (leads * (1 + 100 * (tokens[:, :2] == answers[:, :2]).all(1))).argmax()
        case.prompts.append(prompts[best].tolist())
        case.expected.append(tokens[best].tolist())
    drafts = {"method": "ngram", "num_speculative_tokens": 3}
    drafts |= {"prompt_lookup_min": 1, "prompt_lookup_max": 2}
    metrics = check(case, speculative_config=drafts)["metrics"]
    accepted = metrics["vllm:spec_decode_num_accepted_tokens"]
    assert 0 < accepted < metrics["vllm:spec_decode_num_draft_tokens"]


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])
def test_lora(check, dense, tmp_path, eager):
    model = tiny_models.dense()
    adapter = tiny_models.merge_new_adapter(model, tmp_path)
    case = tiny_models.case_for(model, dense.path)
    unadapted, _ = tiny_models.greedy(tiny_models.dense(), torch.tensor(case.prompts[:1]))
    assert unadapted.tolist() != case.expected[:1]
    adapters = [str(adapter)] * 4
    if eager:  # docs/vllm.md says why a compiled model cannot mix requests with and without it.
        adapters[1], case.prompts[1], case.expected[1] = None, dense.prompts[1], dense.expected[1]
    check(case, adapters=adapters, enable_lora=True, enforce_eager=eager)


def test_sleep_and_wake(check, dense, environment):
    environment["VLLM_ASCEND_ENABLE_NZ"] = "0"  # vllm-ascend refuses to wake without this.
    awake, asleep, woken = check(dense, enable_sleep_mode=True)["free_bytes"]
    assert asleep - awake > 2**29 and abs(woken - awake) < 2**26


@pytest.mark.parametrize("executor", ["mp", "ray"])
def test_tensor_parallel(check, dense, executor):
    options = {"tensor_parallel_size": 2, "distributed_executor_backend": executor}
    traced = check(dense, "--devices=2", **options, enforce_eager=executor == "ray")["traced"]
    assert len(traced) == 2 and all("collective" in words for words in traced)


def test_mixture_of_experts(check, experts):
    assert "npu_grouped_matmul" in check(experts)["traced"][0]


def test_expert_parallel(check, experts):
    check(experts, "--devices=2", **EXPERT_PARALLEL)


@pytest.mark.parametrize(
    ("options", "engine"),
    [
        (STRICTLY, {"enforce_eager": True}),
        ([], graphs("FULL_DECODE_ONLY")),
        (["--devices=2"], EXPERT_PARALLEL),
        (["--devices=2", "--soc=Ascend910_9391"], EXPERT_PARALLEL),
    ],
    ids=["checked", "graphs", "expert parallel", "expert parallel on A3"],
)
def test_deepseek_v3(check, tmp_path, options, engine):
    model = tiny_models.deepseek_v3()
    case = tiny_models.case_for(model, tiny_models.save(model, tmp_path))
    traced = check(case, *options, **engine)["traced"][0]
    assert "npu_kv_rmsnorm_rope_cache" in traced
    assert ("npu_moe_distribute_dispatch_v2" in traced) == ("--soc=Ascend910_9391" in options)


@pytest.mark.parametrize(
    "engine", [{"enforce_eager": True}, graphs("FULL_DECODE_ONLY")], ids=["eager", "graphs"]
)
def test_qwen3_next(check, tmp_path, engine):
    model = tiny_models.qwen3_next()
    case = tiny_models.case_for(model, tiny_models.save(model, tmp_path), lengths=(5, 12, 30, 90))
    check(case, **engine)


def test_w8a8_with_its_norms_fused(check, tmp_path):
    model = tiny_models.dense()
    case = tiny_models.case_for(
        model, tiny_models.quantize_and_save(model, tmp_path), candidates=96
    )
    (traced,) = check(case, quantization="ascend", **graphs("FULL_DECODE_ONLY"))["traced"]
    assert {"npu_quant_matmul", "npu_add_rms_norm_quant"} <= set(traced)


def test_a_cache_too_large_for_the_host_names_the_setting(start_engine, dense):
    ended = start_engine(dense, "--memory=1T", enforce_eager=True)
    assert ended.returncode == 1 and "Set SOFTNPU_MEMORY lower" in ended.stdout
