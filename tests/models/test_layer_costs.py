"""Known answers for each kind of layer, worked from the matrices that its paper defines.

Each is checked where inference and training spend it: in an engine step, and in a training pass.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import gpufabric
from gpufabric.options import checked
from gpufabric.workloads.inference.demand import Batch, demand_of
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.options import InferenceOptions
from gpufabric.workloads.inference.resolve import resolve
from gpufabric.workloads.model.attention import Attention
from gpufabric.workloads.model.compressed_attention import CompressedAttention
from gpufabric.workloads.model.experts import Experts
from gpufabric.workloads.model.latent_attention import LatentAttention
from gpufabric.workloads.model.layer import Layer
from gpufabric.workloads.model.mlp import Mlp
from gpufabric.workloads.model.recurrent import DeltaAttention, Recurrent
from gpufabric.workloads.model.sparse_attention import BlockSparseAttention, Indexer, SparseLatentAttention
from gpufabric.workloads.training.job import make_job
from gpufabric.workloads.training.layouts import single_layout
from gpufabric.workloads.training.options import TrainingOptions
from gpufabric.workloads.training.split import Split
from gpufabric.workloads.training.work import count_work

H100S = gpufabric.load_system("dgx-h100", nodes=2)
H100 = H100S.gpu_models()[0]


def model_of(hidden, mixer=None, mlp=None, experts=None):
    return gpufabric.Model("one layer", "test", hidden, 128, (Layer(mixer, mlp, experts),))


# Llama 3 70B's attention: W_Q and W_O are 8192 × 8192, and W_K and W_V 8192 × 1024.
GQA = model_of(8192, Attention(heads=64, kv_heads=8, head_size=128))
GQA_WEIGHTS = 2 * 67_108_864 + 2 * 8_388_608

# Mistral 7B's, which looks back 4,096 tokens.
SLIDING = model_of(4096, Attention(heads=32, kv_heads=8, head_size=128, window=4096))

# DeepSeek-V3's, in the notation of DeepSeek-V2.
MLA = model_of(7168, LatentAttention(128, 1536, kv_rank=512, nope_size=128, rope_size=64, value_size=128))
MLA_DOWN = 7168 * 1536 + 7168 * 512 + 7168 * 64  # W_DQ, W_DKV and W_KR
MLA_UP = 1536 * 16384 + 1536 * 8192 + 2 * 512 * 16384 + 16384 * 7168  # W_UQ, W_QR, W_UK, W_UV and W_O

# DeepSeek-V3.2 adds 64 index heads of 128 values: their queries, their one key, and a weight for each head.
DSA = model_of(
    7168, SparseLatentAttention(**vars(MLA.layers[0].mixer), selected=2048, indexer=Indexer(64, 128))
)
INDEXER_WEIGHTS = 1536 * 8192 + 7168 * 128 + 7168 * 64
INDEX_KEY_BYTES = 128 + 4
INDEX_PAIR_FLOPS = 64 * 2 * 128

# DeepSeek-V4-Flash's heavily compressed attention, and its compressed sparse attention.
HCA = model_of(4096, CompressedAttention(64, 512, 1024, 8, 1024, window=128, tokens_per_entry=128))
CSA = model_of(4096, replace(HCA.layers[0].mixer, tokens_per_entry=4, indexer=Indexer(64, 128), selected=512))

# Nemotron-H 56B's Mamba-2 block. Its input projection gives z, x, B, C and Δ; x, B and C are convolved.
MAMBA = model_of(8192, Recurrent(heads=256, head_size=64, state_size=256, key_heads=8))
MAMBA_WEIGHTS = 8192 * (16384 + 16384 + 2048 + 2048 + 256) + 4 * 20480 + 16384 * 8192
MAMBA_STATE_BYTES = 4 * (256 * 64 * 256 + 3 * 20480)
# In chunks as long as the state, a head makes three N × P products per token: within the chunk, into the
# state, and out of it.
MAMBA_SCAN_FLOPS = 256 * 3 * (2 * 256 * 64)

# Mixtral 8x7B's experts: each a SwiGLU of three 4096 × 14336 matrices.
MIXTRAL = model_of(4096, Attention(32, 8, 128), experts=Experts(8, 2, Mlp(14336, gated=True)))
EXPERT_WEIGHTS = 176_160_768


def replica(model, tp=1, **options):
    return Deployment(resolve(H100S, model, checked(InferenceOptions, {"gpus": tp, "tp": tp, **options})))


def asked_of_a_gpu(model, batch, **options):
    """What the model's one layer demands in an engine step."""
    with patch("gpufabric.workloads.inference.work.demand_of", wraps=demand_of) as spy:
        replica(model, **options).step(batch)
    return demand_of(*spy.call_args.args)


def decode(context, sequences=1, queries=1):
    return replace(Batch.of(sequences, context, 0, 0), queries_per_sequence=queries)


def prefill(tokens, after):
    return Batch.of(0, 0, tokens, after)


def cache_bytes(model, tokens, **options):
    return replica(model, **options).budget.request_bytes(tokens).item()


def training_split(model, seq_len=4096, tp=1, **options):
    """Of one sequence."""
    options = checked(TrainingOptions, {"gpus": tp, "tp": tp, "seq_len": seq_len, **options})
    job = make_job(H100S, model, options)
    return Split(job, single_layout(job, options))


def training_pass(model, **options):
    return count_work(training_split(model, **options))


def test_grouped_query_attention_in_inference():
    step = asked_of_a_gpu(GQA, decode(1000, sequences=3))
    assert step.dense_bytes == 2 * GQA_WEIGHTS
    assert step.dense_flops == 3 * 2 * GQA_WEIGHTS
    assert step.cache_bytes == 3 * 1000 * (1024 + 1024) * 2
    # QKᵀ and the product with V each take a multiply-add per query dimension.
    assert step.decode_attention_flops == 3 * 1000 * 2 * (2 * 8192)
    assert asked_of_a_gpu(GQA, prefill(10, after=500)).prefill_attention_flops == 10 * 500 * 2 * (2 * 8192)


def test_kv_heads_are_copied_past_their_count_in_inference_and_training():
    weights = 2 * 67_108_864 / 16 + 2 * 8192 * 128
    step = asked_of_a_gpu(GQA, decode(1000), tp=16)
    assert (step.dense_bytes, step.cache_bytes) == (2 * weights, 1000 * (128 + 128) * 2)
    assert step.decode_attention_flops == 1000 * 2 * (2 * 8192) / 16
    assert training_split(GQA, tp=16).layer_weights == weights
    assert training_pass(GQA, tp=16).matmul_flops == 2 * 4096 * weights


def test_an_output_gate_doubles_the_query_projection():
    gated = model_of(8192, replace(GQA.layers[0].mixer, output_gate=True))
    assert asked_of_a_gpu(gated, decode(1)).dense_bytes == 2 * (GQA_WEIGHTS + 67_108_864)


def test_a_gpt_trains_at_megatrons_count_of_flops():
    """Per token, 72 l h² + 12 l s h + 6 h V. A causal mask halves the second term."""
    estimate = gpufabric.predict_training(H100S, "gpt3-175b", tp=8, pp=2, seq_len=2048)
    vocabulary = gpufabric.load_model("gpt3-175b").vocab_size
    flops = 72 * 96 * 12288**2 + 6 * 96 * 2048 * 12288 + 6 * 12288 * vocabulary
    assert estimate.mfu * 16 * H100.flops_16bit / estimate.tokens_per_s == approx(flops)


@pytest.mark.parametrize(("context", "seen"), [(1000, 1000), (4096, 4096), (32768, 4096)])
def test_a_sliding_window_bounds_the_cache_its_reads_and_the_flops(context, seen):
    step = asked_of_a_gpu(SLIDING, decode(context))
    assert cache_bytes(SLIDING, context) == step.cache_bytes == seen * (1024 + 1024) * 2
    assert step.decode_attention_flops == seen * 2 * (2 * 4096)
    assert asked_of_a_gpu(SLIDING, prefill(1, after=context)).prefill_attention_flops == seen * 2 * (2 * 4096)


@pytest.mark.parametrize("seq_len", [2048, 8192, 32768])
def test_training_computes_the_pairs_that_the_window_and_the_causal_mask_leave(seq_len):
    pairs = sum(min(position, 4096) for position in range(1, seq_len + 1))
    assert training_pass(SLIDING, seq_len=seq_len).attention_flops == approx(pairs * 2 * (2 * 4096), rel=1e-3)


def test_mla_decodes_against_the_latent_and_prefills_against_whole_heads():
    step = asked_of_a_gpu(MLA, decode(1000))
    assert step.dense_bytes == 2 * (MLA_DOWN + MLA_UP) == 2 * 187_105_280
    assert cache_bytes(MLA, 1000) == step.cache_bytes == 1000 * 4.5 * 128 * 2
    # With W_UK and W_UV absorbed, a head scores 512 + 64 values and sums 512.
    assert step.decode_attention_flops == 1000 * 128 * 2 * (576 + 512)
    assert asked_of_a_gpu(MLA, prefill(1, after=1000)).prefill_attention_flops == 1000 * 128 * 2 * (192 + 128)
    assert training_pass(MLA).attention_flops == 4096**2 / 2 * 128 * 2 * (192 + 128)


def test_tp_splits_neither_mlas_down_projections_nor_its_cache():
    held = MLA_DOWN + MLA_UP / 8
    step = asked_of_a_gpu(MLA, decode(1000), tp=8)
    assert (step.dense_bytes, step.cache_bytes) == (2 * held, 1000 * 576 * 2)
    assert step.decode_attention_flops == 1000 * 16 * 2 * (576 + 512)
    assert training_split(MLA, tp=8).layer_weights == held
    assert training_pass(MLA, tp=8, sequence_parallel=False).matmul_flops == 2 * 4096 * held
    assert training_pass(MLA, tp=8, sequence_parallel=True).matmul_flops == 2 * 4096 * (MLA_DOWN + MLA_UP) / 8


@pytest.mark.parametrize(("model", "values"), [(GQA, 2 * 8 * 128), (MLA, 128 * (192 + 128))])
def test_context_parallelism_sends_the_keys_and_values_of_whole_heads(model, values):
    estimate = gpufabric.predict_training(H100S, model, gpus=4, tp=2, cp=2, seq_len=4096)
    ring = next(each for each in estimate.traffic if each.purpose == "keys and values")
    assert ring.size_bytes == 2048 * values / 2 * 2


@pytest.mark.parametrize(("tp", "context"), [(1, 10), (1, 100_000), (8, 1000)])
def test_mamba_costs_the_same_per_token_at_any_context_and_in_any_phase(tp, context):
    step = asked_of_a_gpu(MAMBA, decode(context), tp=tp)
    assert step.dense_bytes == 2 * MAMBA_WEIGHTS / tp
    assert cache_bytes(MAMBA, context, tp=tp) == MAMBA_STATE_BYTES / tp
    assert step.cache_bytes == 2 * MAMBA_STATE_BYTES / tp
    assert step.decode_attention_flops == MAMBA_SCAN_FLOPS / tp
    assert (
        asked_of_a_gpu(MAMBA, prefill(7, context), tp=tp).prefill_attention_flops == 7 * MAMBA_SCAN_FLOPS / tp
    )
    assert training_pass(MAMBA, seq_len=context, tp=tp).attention_flops == context * MAMBA_SCAN_FLOPS / tp


@pytest.mark.parametrize(("gated", "matrices"), [(False, 2), (True, 3)])
def test_an_mlp(gated, matrices):
    model, weights = model_of(4096, mlp=Mlp(14336, gated)), matrices * 4096 * 14336
    step = asked_of_a_gpu(model, prefill(5, after=0), weights="int8")
    assert (step.dense_bytes, step.dense_flops) == (approx(weights, rel=0.04), 5 * 2 * weights)
    # The norm reads and writes the stream twice; the activation reads each up-projection, and writes once.
    assert step.activation_bytes == 5 * 2 * (4 * 4096 + matrices * 14336)
    assert training_pass(model).matmul_flops == 4096 * 2 * weights


@pytest.mark.parametrize(("tokens", "touched"), [(1, 2), (2, 3.5), (1000, 8)])
def test_equally_popular_experts_are_each_missed_by_a_token_six_times_in_eight(tokens, touched):
    assert MIXTRAL.layers[0].experts.touched_share(np.array(tokens), skew=0) == approx(touched / 8)


def test_a_step_reads_the_experts_that_it_touches_and_multiplies_by_those_chosen():
    one, many = (asked_of_a_gpu(MIXTRAL, prefill(tokens, after=0), tp=4) for tokens in (1, 10**6))
    assert one.expert_bytes == approx(2 * 2 * EXPERT_WEIGHTS / 4)
    assert many.expert_bytes == approx(8 * 2 * EXPERT_WEIGHTS / 4, rel=0.01)
    assert many.expert_flops == approx(10**6 * 2 * 2 * EXPERT_WEIGHTS / 4, rel=0.01)
    attention, router = 2 * 4096 * (4096 + 1024), 4096 * 8
    assert one.dense_bytes == 2 * (attention / 4 + router)


def test_the_busiest_gpu_gets_the_visits_that_random_routing_gives_it():
    random = np.random.default_rng(0)
    chosen = random.random((2000, 64, 8)).argsort(axis=-1) < 2
    busiest = chosen.sum(axis=1).max(axis=-1).mean()
    shard = MIXTRAL.layers[0].experts.shard(4096, ep=8, tp=1)
    assert shard.busiest_visits(np.array(64), imbalance=0) == approx(busiest, rel=0.05)


@pytest.mark.parametrize(("tp", "ep"), [(1, 8), (2, 4), (4, 2), (8, 1)])
def test_training_holds_a_share_of_the_experts_and_multiplies_by_those_chosen(tp, ep):
    split = training_split(MIXTRAL, gpus=8, tp=tp, ep=ep)
    sliced = tp // np.gcd(tp, ep)
    assert split.expert_weights == 8 * EXPERT_WEIGHTS / (ep * sliced)
    assert count_work(split).expert_flops == 4096 * 2 * 2 * EXPERT_WEIGHTS / tp


def test_several_queries_of_a_sequence_share_one_read_of_its_cache():
    one, four = (asked_of_a_gpu(GQA, decode(1000, sequences=3, queries=count)) for count in (1, 4))
    assert four.cache_bytes == one.cache_bytes
    assert four.decode_attention_flops == 4 * one.decode_attention_flops
    assert four.dense_flops == 4 * one.dense_flops


@pytest.mark.parametrize(
    ("long", "short", "flops"),
    [
        (decode(10**5, 64, queries=8), decode(0, 64, queries=8), 10**5 * 64 * 8 * 128 * 2 * (576 + 512)),
        (prefill(8192, after=10**5), prefill(8192, after=0), 10**5 * 8192 * 128 * 2 * (192 + 128)),
    ],
)
def test_attentions_flops_reach_the_time_of_a_step(long, short, flops):
    added_s = (replica(MLA).step(long).stages_s - replica(MLA).step(short).stages_s).item()
    assert 1 < added_s * H100.flops_16bit / flops < 4


@pytest.mark.parametrize(("context", "seen"), [(1000, 1000), (2048, 2048), (100_000, 2048)])
def test_sparse_attention_caches_and_scores_every_token_and_attends_to_those_selected(context, seen):
    step = asked_of_a_gpu(DSA, decode(context))
    assert step.dense_bytes == 2 * (MLA_DOWN + MLA_UP + INDEXER_WEIGHTS)
    assert cache_bytes(DSA, context) == context * (576 * 2 + INDEX_KEY_BYTES)
    assert step.cache_bytes == seen * 576 * 2 + context * INDEX_KEY_BYTES
    flops = seen * 128 * 2 * (576 + 512) + context * INDEX_PAIR_FLOPS
    assert step.decode_attention_flops == flops
    assert asked_of_a_gpu(DSA, prefill(1, after=context)).prefill_attention_flops == flops


def test_tp_does_not_split_the_lightning_indexer():
    step = asked_of_a_gpu(DSA, decode(10_000), tp=8)
    assert step.dense_bytes == 2 * (MLA_DOWN + MLA_UP / 8 + INDEXER_WEIGHTS)
    assert step.decode_attention_flops == 2048 * 16 * 2 * (576 + 512) + 10_000 * INDEX_PAIR_FLOPS


def test_a_layer_that_reuses_a_selection_costs_the_same_at_any_longer_context():
    model = model_of(7168, replace(DSA.layers[0].mixer, indexer=None))
    step, whole = asked_of_a_gpu(model, decode(50_000)), asked_of_a_gpu(MLA, decode(2048))
    assert cache_bytes(model, 50_000) == cache_bytes(MLA, 50_000)
    assert (step.cache_bytes, step.decode_attention_flops) == (
        whole.cache_bytes,
        whole.decode_attention_flops,
    )


@pytest.mark.parametrize(("tp", "groups"), [(1, 4), (8, 1)])
def test_block_sparse_attention_splits_its_index_heads_as_its_kv_heads(tp, groups):
    model = model_of(6144, BlockSparseAttention(64, 4, 128, selected=2048, indexer=Indexer(4, 128)))
    step = asked_of_a_gpu(model, decode(50_000), tp=tp)
    # The queries and the output; a key, a value and an index query for each group; the one index key.
    assert step.dense_bytes == 2 * 6144 * (2 * 8192 / tp + 3 * groups * 128 + 128)
    assert cache_bytes(model, 50_000, tp=tp) == 50_000 * (groups * 256 + 128) * 2
    assert step.cache_bytes == (2048 * groups * 256 + 50_000 * 128) * 2
    assert step.decode_attention_flops == 2048 * 4 * 8192 / tp + 50_000 * groups * 2 * 128


@pytest.mark.parametrize(
    ("model", "entries", "seen", "keys"), [(CSA, 16_000, 512, 16_000), (HCA, 500, 500, 0)]
)
def test_compressed_attention_keeps_a_window_and_an_entry_for_each_run(model, entries, seen, keys):
    step = asked_of_a_gpu(model, decode(64_000))
    grown = cache_bytes(model, 128_000) - cache_bytes(model, 64_000)
    # The engines keep this cache in fp8.
    assert grown == entries * 512 + keys * INDEX_KEY_BYTES
    assert step.cache_bytes == (128 + seen) * 512 + keys * INDEX_KEY_BYTES
    assert step.decode_attention_flops == (128 + seen) * 64 * 4 * 512 + keys * INDEX_PAIR_FLOPS


def test_compressed_attentions_weights():
    # The queries down and up, the one entry, and the output in its groups and then whole.
    window = 4096 * 1024 + 1024 * 32768 + 4096 * 512 + 8 * 4096 * 1024 + 8192 * 4096
    indexer = 1024 * 8192 + 4096 * 64 + 2 * 4096 * 256
    assert asked_of_a_gpu(HCA, decode(1)).dense_bytes == 2 * (window + 2 * 4096 * 512)
    assert asked_of_a_gpu(CSA, decode(1)).dense_bytes == 2 * (window + 2 * 4096 * 1024 + indexer)


@pytest.mark.parametrize("model", [DSA, CSA, HCA])
@pytest.mark.parametrize("seq_len", [1024, 32768])
def test_training_costs_what_prefill_does_token_by_token(model, seq_len):
    each = asked_of_a_gpu(model, prefill(1, after=np.arange(seq_len) + 0.5)).prefill_attention_flops
    assert training_pass(model, seq_len=seq_len).attention_flops == approx(each.sum())


@pytest.mark.parametrize(("full", "gate"), [(True, 7168 * 12288), (False, 128 * (7168 + 12288))])
def test_kimi_delta_attentions_weights(full, gate):
    model = model_of(7168, DeltaAttention(96, 128, 128, 96, full_rank_gate=full))
    decay, step_size, convolutions = 128 * (7168 + 12288), 7168 * 96, 3 * 4 * 12288
    weights = 4 * 7168 * 12288 + decay + step_size + convolutions + gate
    assert asked_of_a_gpu(model, decode(1)).dense_bytes == 2 * weights


def test_a_latent_moe_holds_and_exchanges_its_latent_width():
    plain = model_of(4096, Attention(32, 8, 128), experts=Experts(64, 2, Mlp(2688, gated=False)))
    latent = model_of(4096, Attention(32, 8, 128), experts=replace(plain.layers[0].experts, latent_size=1024))
    assert latent.expert_parameters == 64 * 2 * 1024 * 2688
    wide, narrow = (asked_of_a_gpu(model, decode(1), tp=4) for model in (plain, latent))
    assert narrow.dense_bytes - wide.dense_bytes == 2 * (2 * 4096 * 1024)
    assert narrow.expert_flops == approx(wide.expert_flops / 4)

    def sent_bytes(model):
        served = replica(model, tp=8, ep=8, attention_dp=True).transfers
        trained = gpufabric.predict_training(H100S, model, gpus=8, ep=8, seq_len=4096).traffic
        routed = next(each for each in trained if each.purpose == "routed tokens")
        return np.array([*(each.size_bytes(decode(1)).item() for each in served), routed.size_bytes])

    assert sent_bytes(latent) == approx(sent_bytes(plain) / 4)
    # A dispatch's size counts each token once, whatever its number of experts.
    assert sent_bytes(latent)[-1] == 4096 * 1024 * 2


def test_hyper_connections_send_every_stream_down_the_pipeline():
    one, four = (replace(GQA, layers=(replace(GQA.layers[0], streams=n),) * 2, parameters=0) for n in (1, 4))
    assert four.parameters - one.parameters == 2 * 2 * 24 * 4 * 8192
    assert replica(four, gpus=2, pp=2).hop.size_bytes(decode(1)) == 4 * 8192 * 2
    traffic = gpufabric.predict_training(H100S, four, gpus=2, pp=2, seq_len=4096, micro_batch=1).traffic
    assert next(each for each in traffic if each.purpose == "activations").size_bytes == 4096 * 4 * 8192 * 2


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["llama-3.1-8b", "deepseek-v3", "gemma-4-26b-a4b", "nemotron-h-56b", "qwen3.5-35b-a3b"]),
    st.sampled_from([2, 4, 8, 16]),
    st.integers(1, 10**6),
)
def test_a_split_loses_no_weights_or_cache_and_keeps_the_flops(name, tp, context):
    model = gpufabric.load_model(name)
    for layer, _ in model.layer_kinds:
        whole, part = layer.shard(model.hidden_size), layer.shard(model.hidden_size, tp)
        assert whole.dense.parameters / tp <= part.dense.parameters < whole.dense.parameters
        assert whole.mixer.cache_bytes(context, 2) <= tp * part.mixer.cache_bytes(context, 2)
        assert tp * part.mixer.decode_flops(context) == approx(whole.mixer.decode_flops(context))
        assert tp * part.mixer.causal_flops(context) == approx(whole.mixer.causal_flops(context))
