"""The compute model beside kernels timed on this machine's first GPU. Needs PyTorch with CUDA.

    python benchmarks/gpu_rates.py

Each kernel runs on random data for two seconds, so that the GPU settles at its power limit.
"""

import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

import gpufabric
from gpufabric.workloads.compute import compute_for

HIDDEN, WIDTH, TOKENS, HEADS, HEAD_SIZE = 8192, 28672, 8192, 64, 128
"""A layer of Llama 3.1 70B."""
SECONDS = 2


def time_of(kernel):
    for seconds in (SECONDS / 4, SECONDS):
        start, runs = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(20):
                kernel()
            torch.cuda.synchronize()
            runs += 20
    return (time.perf_counter() - start) / runs


def cases(gpu):
    compute = compute_for(gpu, "analytic")

    def random(*shape):
        return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)

    weights, tokens, one = random(2 * WIDTH, HIDDEN), random(TOKENS, HIDDEN), random(1, HIDDEN)
    flops = 2 * TOKENS * weights.numel()
    yield "bf16 matrix product", compute.arithmetic_s(flops), lambda: linear(tokens, weights)
    if gpu.flops_fp8:
        left, right = (each.to(torch.float8_e4m3fn) for each in (tokens, weights.t()))
        scale = torch.ones((), device="cuda")
        yield (
            "fp8 matrix product",
            compute.arithmetic_s(flops, "fp8"),
            lambda: torch._scaled_mm(left, right, scale, scale, out_dtype=torch.bfloat16),
        )
    yield "one token's read of weights", compute.memory_s(weights.nbytes), lambda: linear(one, weights)
    heads = [random(1, HEADS, TOKENS, HEAD_SIZE) for _ in "qkv"]
    predicted_s = compute.attention_s(2 * HEADS * TOKENS**2 * HEAD_SIZE)
    for name, backend in (
        ("cuDNN", SDPBackend.CUDNN_ATTENTION),
        ("FlashAttention-2", SDPBackend.FLASH_ATTENTION),
    ):
        with sdpa_kernel(backend):
            yield (
                f"causal attention, {name}",
                predicted_s,
                lambda: scaled_dot_product_attention(*heads, is_causal=True),
            )


def main():
    gpu = gpufabric.load_system("local").gpu_models(1)[0]
    print(f"{gpu.title}, PyTorch {torch.__version__}")
    for name, predicted_s, kernel in cases(gpu):
        measured_s = time_of(kernel)
        times = f"measured {measured_s * 1e3:7.3f} ms, predicted {predicted_s * 1e3:7.3f} ms"
        print(f"{name:36} {times}, {predicted_s / measured_s - 1:+.1%}")


if __name__ == "__main__":
    main()
