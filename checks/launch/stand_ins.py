"""A GPU that only answers questions about itself, and empty modules in place of the kernels."""

import importlib.abc
import importlib.machinery
import sys
import types
from unittest.mock import MagicMock

import torch

GPU = {"name": "", "memory_bytes": 80 << 30, "count": 8}
"""Updated for each plan."""
_GPU_LIBRARIES = (
    "cuda", "cutlass", "cv2", "deep_ep", "deep_gemm", "flashinfer", "nixl", "numba", "quack", "tilelang",
    "torchcodec", "torchvision",
)  # fmt: skip


class _Anything(MagicMock):
    """It may also be a base class, a type in an annotation, or a version number."""

    __mro__ = ()

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.__lt__ = self.__le__ = lambda self, other: False
        self.__gt__ = self.__ge__ = lambda self, other: True

    def __mro_entries__(self, bases):
        return ()


class _EmptyModule(types.ModuleType):
    __version__ = "99.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, _Anything(name=name, __name__=name))
        return getattr(self, name)


class _EmptyModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names):
        self._prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name, path, target=None):
        if f"{name}.".startswith(self._prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _EmptyModule(spec.name)

    def exec_module(self, module):
        pass


def empty_modules(*names):
    sys.meta_path.insert(0, _EmptyModules(names))


def pretend_gpu(capability):
    """The engines ask for the capability as they are imported, so each needs a process of its own."""
    # These would take the empty modules for real ones.
    import transformers.modeling_utils
    import transformers.processing_utils  # noqa: F401
    import xgrammar  # noqa: F401

    empty_modules(*_GPU_LIBRARIES)
    major, minor = divmod(capability, 10)

    def properties(device=None):
        return types.SimpleNamespace(
            name=GPU["name"],
            major=major,
            minor=minor,
            total_memory=GPU["memory_bytes"],
            multi_processor_count=132,
            is_integrated=False,
        )

    torch.version.cuda = "13.0"
    torch.cuda.get_device_properties = properties
    torch.cuda.get_device_capability = lambda device=None: (major, minor)
    torch.cuda.get_device_name = lambda device=None: GPU["name"]
    torch.cuda.device_count = torch._C._cuda_getDeviceCount = lambda: GPU["count"]
    torch.cuda._lazy_init = torch.accelerator.empty_cache = lambda: None
    torch.cuda.mem_get_info = lambda device=None: (GPU["memory_bytes"], GPU["memory_bytes"])
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.cuda.Stream = torch.cuda.Event = torch.Event = MagicMock


def pretend_world(parallel_state, ranks):
    """This process is rank 0 of so many, and its groups connect to nothing. Both engines keep them alike."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    class Group(parallel_state.GroupCoordinator):
        def __init__(self, group_ranks, **_):
            self.ranks = next(ranks for ranks in group_ranks if 0 in ranks)
            self.world_size, self.rank, self.local_rank, self.rank_in_group = len(self.ranks), 0, 0, 0
            self.device_group = self.cpu_group = torch.distributed.group.WORLD
            self.device_communicator, self.device, self.unique_name = MagicMock(), torch.device("meta"), ""

        def __getattr__(self, name):
            return None

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    parallel_state.GroupCoordinator, parallel_state._WORLD = Group, Group([list(range(ranks))])


class OnMeta(torch.overrides.TorchFunctionMode):
    """Tensors that name a GPU go to the meta device too."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if isinstance(kwargs.get("device"), int) or str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "meta"
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)
