"""One GPU's share of a job under each layout: its tokens, its layers and its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import Array, Layouts
from gpufabric.workloads.training.shape import MeanLayer, by_layout, mean_layer


@dataclass(frozen=True)
class Weights:
    """Numbers of weights on one GPU, before ZeRO shards them."""

    dense: Array
    experts: Array
    trained_dense: Array
    trained_experts: Array

    @property
    def trained(self) -> Array:
        both: Array = self.trained_dense + self.trained_experts
        return both


def chunk_layers(stage_layers: Sequence[int], vpp: int, mtp_layers: int) -> list[int]:
    """The model's own layers in each chunk of a pipeline: every stage's first chunk, then every second.

    The first stage's short chunk is the one with the embedding, and the others' is their last.
    """
    stages = [*stage_layers[:-1], stage_layers[-1] - mtp_layers]
    chunks = min(vpp, max(stage_layers[:-1], default=1))
    return [
        (layers + (chunk if stage == 0 else chunks - 1 - chunk)) // chunks
        for chunk in range(chunks)
        for stage, layers in enumerate(stages)
    ]


class Split:
    """Each attribute holds one value for each layout."""

    def __init__(self, job: TrainingJob, layouts: Layouts) -> None:
        self.job, self.layouts = job, layouts
        self.layer: MeanLayer = mean_layer(job.model, job.seq_len)
        """Unsplit."""
        model, tp, dense = job.model, layouts.tp, self.layer.dense

        self.micro_batches: Array = job.global_batch // (layouts.dp * layouts.micro_batch)
        self.tokens: Array = layouts.micro_batch * (job.seq_len / layouts.cp)
        self.stream_values: Array = (
            self.tokens * model.hidden_size / np.where(layouts.sequence_parallel, tp, 1)
        )
        """The residual stream of a micro-batch, which only sequence parallelism splits."""
        self.routed_tokens: Array = self.tokens * layouts.expert_tp / tp

        self.on_gpu = by_layout(model, job.seq_len, tp)
        """Any figure of the mean layer, for one GPU of each layout."""
        self.expanded: Array = self.on_gpu(lambda layer: layer.dense.expanded)
        self.contracted: Array = self.on_gpu(lambda layer: layer.dense.contracted)
        self.edges: Array = dense.products * model.hidden_size + self.expanded + self.contracted
        """Values per token that go into or come out of the layer's dense maps."""
        unfused_edges = self.edges + (dense.projections - dense.products) * model.hidden_size
        self.adapter_weights: Array = (job.lora_rank or 0) * unfused_edges
        self.layer_weights: Array = self.on_gpu(lambda layer: layer.dense.parameters)
        scattered = layouts.sequence_parallel * (1 - 1 / tp)
        self.multiplied_weights: Array = self.layer_weights - scattered * dense.replicated
        """Under sequence parallelism, a replicated map sees only the GPU's own tokens."""

        sliced = by_layout(model, job.seq_len, layouts.expert_tp)
        self.routed_weights: Array = sliced(lambda layer: layer.routed.parameters)
        self.routed_expanded: Array = sliced(lambda layer: layer.routed.expanded)
        self.routed_contracted: Array = sliced(lambda layer: layer.routed.contracted)
        self.expert_weights: Array = sliced(lambda layer: layer.expert_weights) / layouts.ep
        self.table_weights: Array = model.vocab_size * model.hidden_size / tp
        self.logits: Array = self.tokens * model.vocab_size / tp * (1 + job.mtp_layers)
        """Each layer of multi-token prediction has logits of its own."""

        self.last_layers: Array = self._last_stage_layers()
        earlier = (job.layers - self.last_layers) / np.maximum(layouts.pp - 1, 1)
        self.most_layers: Array = np.where(layouts.pp > 1, np.ceil(earlier), self.last_layers)
        lightened = np.floor(earlier) if not job.stack.balances_stages else self.most_layers
        self.first_layers: Array = np.where(layouts.pp > 1, lightened, self.last_layers)
        self.chunks: Array = np.where(layouts.pp > 1, np.minimum(layouts.vpp, self.most_layers), 1)
        """Interleaved chunks on a stage, which cannot outnumber its layers."""

    @property
    def overlaps_tensor(self) -> Array:
        """Whether tp traffic can go piece by piece beside its product: that takes direct access to peers."""
        job, x = self.job, self.layouts
        return (x.sequence_parallel > 0) & (x.tp <= job.domain_gpus) & job.can_overlap_tensor

    def _last_stage_layers(self) -> Array:
        """Layers of multi-token prediction are among them."""
        job, pp, layers = self.job, self.layouts.pp, self.job.layers
        active = self.layer.dense.parameters + self.layer.routed.parameters
        logits_as_layers = (1 + job.mtp_layers) * job.model.vocab_size * job.model.hidden_size / active
        share = np.floor(layers / pp)
        if job.stack.balances_stages:
            share = np.floor((layers + logits_as_layers) / pp - logits_as_layers)
        elif job.stack.shortens_last_stage:
            most = np.ceil(layers / pp)
            share = np.clip(np.floor(most - logits_as_layers), layers - most * (pp - 1), share)
        return np.where(pp > 1, np.maximum(share, job.mtp_layers), layers)

    def weights(self, layers: Array, *, holds_table: bool) -> Weights:
        """Of a stage with this many layers. Without a pipeline, the one stage holds every table."""
        whole = 1 if self.job.model.tied_embeddings else 2
        tables = np.where(self.layouts.pp > 1, int(holds_table), whole)
        dense = layers * self.layer_weights + tables * self.table_weights
        experts = layers * self.expert_weights
        if self.job.lora_rank:
            return Weights(dense, experts, layers * self.adapter_weights, np.zeros_like(experts))
        return Weights(dense, experts, dense, experts)

    def heaviest_weights(self) -> Weights:
        """Of the stage whose gradients take longest to reduce."""
        end = self.weights(np.maximum(self.first_layers, self.last_layers), holds_table=True)
        middle = self.weights(self.most_layers, holds_table=False)
        return Weights(
            *(np.maximum(*both) for both in zip(vars(end).values(), vars(middle).values(), strict=True))
        )

    def stage_layers(self, row: int = 0) -> tuple[int, ...]:
        """The layers of every stage of one layout."""
        pp, last = int(self.layouts.pp[row]), int(self.last_layers[row])
        if pp == 1:
            return (last,)
        each, extra = divmod(self.job.layers - last, pp - 1)
        earlier = [each + 1] * extra + [each] * (pp - 1 - extra)
        return (*(earlier if self.job.stack.balances_stages else reversed(earlier)), last)
