"""The four links that are usually compared, each as a machine that is wired with it."""

from dataclasses import dataclass
from functools import cache

from gpufabric.importers.system_files.read import system_from
from gpufabric.topology.system import System

MOST_GPUS = 8


@dataclass(frozen=True)
class LinkKind:
    name: str
    title: str
    gpu: str
    wiring: str | None
    """None puts each GPU in a node of its own, with one NIC."""


PCIE_5 = LinkKind("pcie5", "PCIe 5", "h100-sxm", "pcie")
NVLINK_4 = LinkKind("nvlink4", "NVLink 4", "h100-sxm", "nvswitch")
NVLINK_5 = LinkKind("nvlink5", "NVLink 5", "b200", "nvswitch")
INFINIBAND = LinkKind("infiniband", "InfiniBand", "h100-sxm", None)
LINK_KINDS = {link.name: link for link in (PCIE_5, NVLINK_4, NVLINK_5, INFINIBAND)}
SLOW_START = (
    "NVLink 5 doubles the bandwidth, but small messages wait on latency. In the measurements that the model "
    "is fitted to, vLLM's small all-reduces take longer on 8 B200s than on 8 H100s."
)
"""Why NVLink 5 can be slower than NVLink 4."""


@cache
def machine_with(link: LinkKind) -> System:
    """Eight GPUs. A job on fewer takes the first of them."""
    one_a_node = {"gpus_per_node": 1, "nodes": MOST_GPUS, "nics_per_node": 1, "nic_gbps": 400}
    shape = {"gpus_per_node": MOST_GPUS, "wiring": link.wiring} if link.wiring else one_a_node
    return system_from({"name": link.title, "gpu": link.gpu, **shape})
