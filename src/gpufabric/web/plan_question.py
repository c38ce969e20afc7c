"""What the Plan page's settings ask for. A setting whose control is out of sight has no effect."""

from dataclasses import dataclass
from typing import Any

from gpufabric.api.models import names_a_draft
from gpufabric.api.side_by_side import with_equal_gpus
from gpufabric.errors import InputError
from gpufabric.topology.system import System
from gpufabric.web.form import Settings
from gpufabric.web.machine_controls import chosen_machine
from gpufabric.web.sources import model_of, system_of, within_limit

_MACHINE_KEYS = ("nodes", "usd_per_hour", "ram")
_SERVING = (
    "input_len", "output_len", "tpot_s", "ttft_s", "rate", "concurrency", "engine", "separate_prefill",
    "cached_share", "speculation", "draft_tokens", "accepted_tokens",
)  # fmt: skip
_TRAINING = ("seq_len", "global_batch", "tokens", "max_days", "precision", "stack", "lora_rank")
_EITHER = ("objective", "weights", "provider")


@dataclass(frozen=True)
class Question:
    settings: Settings

    @property
    def is_serving(self) -> bool:
        return self.settings["task"] == "serve"

    @property
    def is_cheapest(self) -> bool:
        return self._has("cheapest")

    @property
    def is_fleet(self) -> bool:
        return self.is_serving and self._has("rate")

    @property
    def has_rival(self) -> bool:
        return not self.is_cheapest and self._has("rival")

    def takes(self, setting: str) -> bool:
        match setting:
            case "provider":
                return self.is_cheapest
            case "nodes" | "objective":
                return not (self.is_cheapest or self.is_fleet)
            case "rival_nodes" | "equal_gpus":
                return self.has_rival and not self.is_fleet
            case "concurrency":
                return not self.is_fleet
            case "weights":
                return self.is_serving or self._has("lora_rank")
            case "draft_tokens" | "accepted_tokens":
                return self.is_serving and self._has("speculation")
            case "ram":
                return self.is_serving and not self.is_cheapest
            case "rival_ram":
                return self.is_serving and self.has_rival
        return True

    def machines(self) -> list[System]:
        systems = [chosen_machine(self.settings, **self._keys(""))]
        if self.has_rival:
            systems.append(self._rival())
        if self._given("equal_gpus"):
            return [within_limit(each) for each in with_equal_gpus(systems)]
        return systems

    def options(self) -> dict[str, Any]:
        names = (*(_SERVING if self.is_serving else _TRAINING), *_EITHER)
        options: dict[str, Any] = {name: value for name in names if (value := self._given(name))}
        if names_a_draft(options.get("speculation")):
            options["speculation"] = model_of(options["speculation"])
        if options.get("objective") == "latency" and not self.is_serving:
            raise InputError("Training is ranked by throughput or by cost.", field="objective")
        return options

    def _rival(self) -> System:
        keys = self._keys("rival_")
        try:
            return system_of(self.settings["rival"], **keys)
        except InputError as error:
            if error.field not in keys:
                raise InputError(str(error), field="rival") from None
            # A message that opens with its key is reworded to the control of that name.
            prefix = "rival_" if str(error).startswith(error.field) else ""
            raise InputError(f"{prefix}{error}", field=f"rival_{error.field}") from None

    def _keys(self, prefix: str) -> dict[str, str]:
        return {key: value for key in _MACHINE_KEYS if (value := self._given(prefix + key))}

    def _given(self, setting: str) -> str:
        return self.settings[setting].strip() if self.takes(setting) else ""

    def _has(self, setting: str) -> bool:
        return bool(self.settings[setting].strip())
