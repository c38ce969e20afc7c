"""A launch on Kubernetes: an indexed Job with a pod for each node, which needs no operator."""

from typing import Any

import yaml

from gpufabric.advice.launch.target import SCRIPT, Target

_GPU_RESOURCES = {"amd": "amd.com/gpu", "intel": "habana.ai/gaudi", "aws": "aws.amazon.com/neuron"}
_FOLDER = "/launch"


class _BlockDumper(yaml.SafeDumper):
    """Writes a script line by line."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def manifest(script: str, target: Target) -> str:
    remarks = [
        "Before `kubectl apply -f kubernetes.yaml`, set:",
        f"  image: one with the programs that {SCRIPT} is written for",
        *(f"  {name}: {meaning}" for name, meaning in target.variables.items()),
        "Add the volumes that hold your files" + ", and your cluster's RDMA resources." * (target.nodes > 1),
    ]
    pods = {"job-name": target.name}
    objects = [_object("v1", "ConfigMap", target.name, data={SCRIPT: script})]
    if target.nodes > 1:
        names = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": pods}
        objects.append(_object("v1", "Service", f"{target.name}-pods", spec=names))
    if target.port:
        first = pods | {"batch.kubernetes.io/job-completion-index": "0"}
        objects.append(
            _object("v1", "Service", target.name, spec={"selector": first, "ports": [{"port": target.port}]})
        )
    job = {
        "completionMode": "Indexed",
        "completions": target.nodes,
        "parallelism": target.nodes,
        # A pod that came back would have an address that the others do not know.
        "backoffLimit": 0,
        "template": {"spec": _pod(target)},
    }
    objects.append(_object("batch/v1", "Job", target.name, spec=job))
    text = yaml.dump_all(objects, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True, width=200)
    return "".join(f"# {line.rstrip('.')}\n" for line in remarks) + text


def _object(version: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **body}


def _pod(target: Target) -> dict[str, Any]:
    start = f"exec bash {_FOLDER}/{SCRIPT}"
    if target.nodes > 1:
        names = f"{target.name}-{{0..{target.nodes - 1}}}.{target.name}-pods"
        start = f"NODES=`echo {names}` NODE_RANK=$JOB_COMPLETION_INDEX {start}"
    environment = dict.fromkeys(target.variables, "") | ({"LISTEN": "0.0.0.0"} if target.port else {})
    container = {
        "name": "launch",
        "image": "set-this-image",
        "command": ["bash", "-c", start],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "resources": {"limits": {_GPU_RESOURCES.get(target.vendor, "nvidia.com/gpu"): target.node_gpus}},
        "volumeMounts": [{"name": "launch", "mountPath": _FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    return {
        "restartPolicy": "Never",
        **({"subdomain": f"{target.name}-pods"} if target.nodes > 1 else {}),
        # Their variables, such as VLLM_PORT for a service named vllm, would reach the engine.
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [
            {"name": "launch", "configMap": {"name": target.name}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
