import json

import pytest
from benchmark_files import (
    AIPERF,
    AIPERF_CSV,
    LLAMA_BENCH,
    LLAMA_CSV,
    PRINTED,
    SECRET,
    TORCHTITAN,
    megatron,
    saved,
    startup,
)
from pytest import approx

from gpufabric import InputError, diagnose
from gpufabric.files import Document
from gpufabric.importers.evidence import read_evidence

GIB = 2**30


def read(text):
    return read_evidence([Document("bench", text)]).benchmarks


def test_a_printed_result_gives_means_from_its_totals():
    (run,) = read(PRINTED).serving
    assert (run.completed, run.failed, run.input_len, run.output_len) == (40, 10, 500, 100)
    assert (run.rate, run.max_concurrency, run.stated.model) == (2, None, "Qwen/Qwen3-8B")
    assert (run.ttft_s, run.tpot_s, run.output_tokens_per_s) == approx((0.08, 0.0125, 160))


def test_a_launchers_prefix_changes_nothing():
    prefixed = "".join(f"2026-01-01T10:00:00Z client-1  | {line}" for line in PRINTED.splitlines(True))
    assert read(prefixed).serving == read(PRINTED).serving


@pytest.mark.parametrize("joint", ["", "\n"])
def test_appended_results_are_each_a_run(joint):
    runs = read(saved(0.1, 0.01, 4) + joint + saved(0.2, 0.02, 16, request_rate=float("inf"))).serving
    assert [(run.max_concurrency, run.rate, run.tpot_s) for run in runs] == [
        (4, None, 0.01),
        (16, None, 0.02),
    ]


@pytest.mark.parametrize("ranks", [{"dp_size": 8, "enable_dp_attention": True}, {"attn_dp_size": 8}])
def test_sglangs_result_describes_its_server(ranks):
    info = {"model_path": "a/b", "tp_size": 8, "api_key": SECRET, **ranks}
    (run,) = read(saved(0.1, 0.01, server_info=info | {"disable_cuda_graph": True})).serving
    assert run.server.stated.options == {
        "engine": "sglang",
        "gpus": 8,
        "tp": 8,
        "pp": 1,
        "attention_dp": True,
    }
    assert run.server.eager and SECRET not in repr(run)


@pytest.mark.parametrize("text", [AIPERF, AIPERF_CSV, AIPERF_CSV.upper()])
def test_aiperf_counts_reasoning_and_files_itl_under_tpot(text):
    (run,) = read(text).serving
    assert (run.completed, run.input_len, run.output_len, run.duration_s) == (90, 300, 100, 45)
    assert (run.ttft_s, run.tpot_s, run.request_s) == approx((0.02, 0.02, 2))


def test_each_test_of_llama_bench_is_one_request():
    prompt, answer, both = read(LLAMA_BENCH).serving
    assert (prompt.input_len, prompt.ttft_s, prompt.tpot_s) == (512, approx(0.064), None)
    assert (answer.input_len, answer.output_len, answer.tpot_s) == (1024, 128, approx(0.008))
    assert (both.request_s, both.ttft_s, both.tpot_s) == (approx(1), None, None)
    assert prompt.stated.gpu == "NVIDIA GeForce RTX 4090"


def test_llama_bench_as_json_and_csv():
    row = {"build_commit": "a", "model_type": "llama 8B Q8_0", "model_size": 8e9, "model_n_params": 8e9}
    row |= {"n_gpu_layers": 20, "n_prompt": 0, "n_gen": 10, "avg_ts": 50}
    as_csv = ",".join(row) + "\n" + ",".join(f'"{cell}"' for cell in row.values())
    (run,) = read(as_csv).serving
    assert (run.tpot_s, run.llama.gpu_layers) == (approx(0.02), 20)
    assert read(json.dumps([row], indent=2)).serving == [run]


@pytest.mark.parametrize(
    "text",
    [
        LLAMA_CSV.replace(",", ";").replace("62.5", "62,5"),
        LLAMA_CSV.replace(",", "\t"),
        LLAMA_CSV.replace("avg_ts", "AVG_TS").replace(",", ", ") + ",,,\n  \n",
        "load_backend: loaded\n" * 100 + LLAMA_CSV,
    ],
    ids=["semicolons", "tabs", "retyped", "below a log"],
)
def test_llama_benchs_csv_is_read_as_a_spreadsheet_saves_it(text):
    (run,) = read(text).serving
    assert (run.tpot_s, run.llama.gpu_layers) == (approx(0.016), 20)


def test_a_startup_log_gives_the_layout_and_the_memory():
    (server,) = read(startup(tp=2, eager=True, cpu_offload_gb=4.0, max_num_seqs=20)).servers
    assert server.stated.options == {"engine": "vllm", "gpus": 2, "tp": 2, "pp": 1, "max_sequences": 20}
    assert (server.eager, server.offload_bytes, server.kv_bytes) == (True, 4 * GIB, 50 * GIB)


def test_megatron_leaves_out_the_warm_up_and_finds_the_vocabulary():
    (log,) = read(megatron(2.0)).training
    assert (log.step_s, log.steps, log.stated.guesses) == (2.0, 3, {"stack": "megatron-2026"})
    assert log.stated.config["vocab_size"] == approx(128_256, rel=0.001)
    assert {"gpus": 8, "tp": 2, "zero": 1, "global_batch": 64}.items() <= log.stated.options.items()


def test_torchtitan_does_not_add_up_its_ranks():
    (log,) = read(TORCHTITAN).training
    assert (log.tokens_per_gpu_s, log.steps) == (5120, 1)
    assert {"gpus": 8, "tp": 2, "zero": 3, "micro_batch": 2}.items() <= log.stated.options.items()


def test_torchtitan_may_count_its_batch_in_tokens():
    older = TORCHTITAN[TORCHTITAN.index("local batch") : TORCHTITAN.index("total steps")]
    newer = "16384 tokens per DP rank, 131072 tokens per train step, gradient accumulation steps 2, "
    (log,) = read(TORCHTITAN.replace(older, f"{newer}maximum context length 8192, ")).training
    assert {"micro_batch": 2, "global_batch": 16, "seq_len": 8192}.items() <= log.stated.options.items()
    assert "recompute" not in log.stated.options


def test_nccls_lines_in_a_training_log_are_no_hung_test():
    evidence = read_evidence([Document("log", "n1:7:7 [0] NCCL INFO Using network IB\n" + megatron())])
    assert (len(evidence.benchmarks), evidence.runs) == (1, [])


@pytest.mark.parametrize("text", [PRINTED, AIPERF, startup(), megatron()])
def test_no_secret_leaves_a_parser(text):
    assert SECRET in text and SECRET not in repr(read(text))


def test_a_url_is_no_models_name():
    assert read(saved(0.1, 0.01, model_id=f"https://me:{SECRET}@host/m")).serving[0].stated.model is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PRINTED[: PRINTED.index("2.50")], "line 4: the result is cut short"),
        (PRINTED.replace("12.50", "12,50"), "mean_tpot_ms should be a plain number"),
        (PRINTED.replace("25.00", "2500"), "are not 160 per second"),
        (PRINTED.partition("Result ====")[2], "holds part of a result"),
        (saved(0.1, 0.01)[:-30], "cut short"),
        (saved(0.1, 0.01, completed=None), "lacks its completed"),
        (AIPERF[: AIPERF.index(SECRET) + len(SECRET)], "cut short"),
        (AIPERF.replace('"ms"', '"jiffies"'), "no known unit"),
        (AIPERF_CSV.partition("\n\n")[0], "lacks its second table"),
        (AIPERF_CSV * 2, "several summaries"),
        (LLAMA_BENCH[:-14], "line 6: the row is cut short"),
        (LLAMA_BENCH.replace("125.00", "125,00"), "line 5"),
        (LLAMA_CSV.partition("2.5")[0], "fewer cells"),
        (LLAMA_CSV + "Total,llama,8e9,8e9,20,0,10,62.5,1\n", "sums up"),
        (startup() + startup(tp=2), "several starts"),
        (megatron() + megatron(world_size=16), "differ in world_size"),
        (megatron().replace("2000.0", "2000,0"), "cannot be read"),
        (TORCHTITAN.replace("5,120", "5.120"), "cannot be read"),
        (saved(0.1, 0.01) * 1001, "limit of 1,000 runs"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_damaged_file_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words) as refusal:
        read(text)
    assert SECRET not in str(refusal.value)


def test_every_published_file_gives_its_figures(shared):
    folder = shared / "captures" / "benchmarks"
    expected = json.loads((folder / "expected.json").read_text())
    for name in expected.keys() - {"_about"}:
        found, wanted = read_evidence([folder / name]).benchmarks, expected[name]
        assert len(found) == len(wanted.get("runs", [0])), name
        assert (found.stated[0].gpu, found.stated[0].model) == (wanted["gpu"], _first(wanted["model"])), name
        for run, figures in zip(found.serving, wanted.get("runs", ()), strict=True):
            (_check_llama if run.llama else _check_serving)(run, figures)
        for log in found.training:
            _check_training(log, wanted)
        for server in found.servers:
            measured = wanted["measured"]
            assert server.stated.options["tp"] == wanted["layout"]["tp"]
            assert server.weights_bytes / GIB == approx(measured["weights_gib_per_gpu"])
            assert server.kv_bytes / GIB == approx(measured["kv_memory_gib_per_gpu"])
            assert server.kv_tokens == measured["kv_cache_tokens"]


def _first(names):
    return names[0] if isinstance(names, list) else names


def _check_serving(run, figures):
    for key in ("completed", "failed", "max_concurrency"):
        assert getattr(run, key) == figures[key], (run.name, key)
    assert run.rate == (None if figures["request_rate_per_s"] == "inf" else figures["request_rate_per_s"])
    assert (run.input_len, run.output_len) == approx(
        (figures["mean_input_len"], figures["mean_output_len"]), abs=0.051
    )
    assert run.output_tokens_per_s == approx(figures["output_tokens_per_s"])
    for ours, theirs in (
        ("ttft_s", "mean_ttft_ms"),
        ("tpot_s", "mean_tpot_ms"),
        ("request_s", "mean_e2e_ms"),
    ):
        assert getattr(run, ours) == (figures[theirs] and approx(figures[theirs] / 1e3)), (run.name, ours)
    assert run.streamed == (figures["mean_itl_ms"] != 0)


def _check_llama(run, figures):
    prompt, answer = figures["n_prompt"], figures["n_gen"]
    time_s = run.request_s or run.ttft_s or run.tpot_s * answer
    assert (prompt + answer) / time_s == approx(figures["tokens_per_s"])
    assert (run.input_len, run.output_len) == (max(prompt + figures["depth"], 1), max(answer, 1))


def _check_training(log, wanted):
    measured, options = wanted["measured"], log.stated.options
    assert (log.step_s and log.step_s * 1e3) == approx(measured.get("median_step_ms"))
    assert log.tokens_per_gpu_s == measured.get("median_tokens_per_s_per_gpu")
    assert options.get("gpus") == wanted["gpu_count"]
    for key in ("seq_len", "micro_batch", "global_batch"):
        assert options.get(key) == wanted[key]
    if shape := wanted.get("architecture"):
        assert log.stated.config["num_hidden_layers"] == shape["num_layers"]
        assert (options["tp"], options["pp"]) == (wanted["layout"]["tp"], wanted["layout"]["pp"])


def test_a_build_of_llama_cpp_without_a_gpu_backend_is_named_as_the_cause():
    row = {"build_commit": "a", "model_type": "llama 8B Q8_0", "model_size": 8.5e9, "model_n_params": 8e9}
    row |= {"backends": "BLAS", "n_gpu_layers": 99, "n_prompt": 512, "n_gen": 0, "avg_ts": 50}
    result = Document("bench.json", json.dumps([row], indent=2))
    assert "no GPU backend" in diagnose("rtx-4090", result, job={"model": "llama-3.1-8b"}).verdict


def test_an_unknown_file_is_told_every_kind_that_is_read():
    with pytest.raises(InputError, match=r"notes\.txt is not an nccl-tests log, a benchmark"):
        diagnose("dgx-h100", Document("notes.txt", "hello"))
