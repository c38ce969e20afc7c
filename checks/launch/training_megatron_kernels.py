"""Stands in for what Megatron needs of a GPU. Import it before Megatron."""

import contextlib
import typing
from importlib import import_module
from unittest import mock

import torch
import typing_extensions
from stand_ins import empty_modules


class Kernel(torch.nn.Module):
    """A module of Transformer Engine with no weights worth counting."""

    def __init__(self, *args, **keywords):
        super().__init__()
        self.weight = self.layer_norm_weight = torch.nn.Parameter(torch.empty(0))

    def set_context_parallel_group(self):
        """Megatron reads its signature."""


class Linear(Kernel):
    """Its linear maps, which hold this GPU's share of a weight and no bias."""

    def __init__(self, in_features, out_features, num_gemms=None, tp_size=1, parallel_mode=None, **keywords):
        super().__init__()
        ways = tp_size if parallel_mode else 1
        assert (in_features if parallel_mode == "row" else out_features) % ways == 0, "tp cuts a map unevenly"
        self.in_features, self.out_features, self.num_gemms = in_features, out_features, num_gemms
        self.tp_size, self.parallel_mode, self.use_bias, self.bias = tp_size, parallel_mode, False, None
        self.save_original_input = False
        for name in [f"weight{n}" for n in range(num_gemms)] if num_gemms else ["weight"]:
            weight = torch.nn.Parameter(torch.empty(in_features * out_features // ways, 1))
            weight.tensor_model_parallel = ways > 1
            setattr(self, name, weight)


class BatchedLinear(Linear):
    def __init__(self, num_gemms, in_features, out_features, **keywords):
        super().__init__(in_features, num_gemms * out_features)
        self.weight = torch.nn.Parameter(self.weight.view(-1, in_features))


class FusedAdam:
    def __init__(self, master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad):
        """Megatron reads its signature."""


def pretend_architecture(name):
    major, minor = {"ampere": (8, 0), "ada": (8, 9), "hopper": (9, 0), "blackwell": (10, 0)}[name]
    torch.cuda.get_device_capability = lambda device=None: (major, minor)
    torch.cuda.get_device_properties = lambda device=None: mock.Mock(major=major, minor=minor)


def replace(module, **names):
    vars(import_module(module)).update(names)


typing.override = typing_extensions.override  # of Python 3.12
empty_modules("transformer_engine", "transformer_engine_torch", "deep_ep", "flash_mla", "cudnn")
empty_modules("mamba_ssm", "causal_conv1d", "fla", "fused_weight_gradient_mlp_cuda")
replace("transformer_engine.pytorch", Linear=Linear, LayerNormLinear=Linear, GroupedLinear=Linear)
replace("transformer_engine.pytorch", RMSNorm=Kernel, LayerNorm=Kernel, DotProductAttention=Kernel)
replace("transformer_engine.pytorch.ops", BatchedLinear=BatchedLinear)
replace("transformer_engine.pytorch.optimizers", FusedAdam=FusedAdam)
replace("mamba_ssm.ops.triton.layernorm_gated", RMSNorm=Kernel)
replace(
    "megatron.core.extensions.transformer_engine",
    _te_autocast_depth=lambda: 0,
    _get_cpu_offload_context=lambda *args, **keywords: (contextlib.nullcontext(), None),
)
replace(
    "megatron.core.transformer.transformer_config", _validate_dsa_kernel_backend_dependencies=lambda _: None
)
replace("megatron.training.utils", has_nvrx_checkpointing_async_support=lambda: True)
import_module("megatron.core.tensor_parallel.random").CudaRNGStatesTracker.fork = lambda *_: (
    contextlib.nullcontext()
)

torch.cuda.current_device = lambda: 0
torch.cuda.Stream = torch.cuda.Event = mock.MagicMock
torch.Tensor.cuda = lambda tensor, *args, **keywords: tensor
torch.cuda.is_current_stream_capturing = lambda: False
