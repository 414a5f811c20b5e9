"""The best kernel for each GEMM of a layer."""

from dataclasses import dataclass
from typing import Any

from tilesim.results.run import Result
from tilesim.results.tabular import Tabular, html_note, html_table


@dataclass(frozen=True)
class LayerGemm:
    """`parameters` give `simulate` or `chain` its kernel, and `kernel` says that in the library's terms."""

    tokens: int
    name: str
    parameters: dict[str, Any]
    kernel: str
    result: Result

    def record(self) -> dict[str, Any]:
        given, result = self.parameters, self.result
        sizes = {"m": given.get("m", ""), "groups": " ".join(map(str, given.get("groups", ())))}
        sizes |= {name: given[name] for name in ("n", "k", "dtype")} | {"epilogue_op": given.get("epilogue_op", "none")}
        figures = {"predicted_us": result.time_us, "predicted_tflops": result.tflops, "kernel": self.kernel}
        return {"step_tokens": self.tokens, "name": self.name, "gpu": result.config["gpu"], **sizes, **figures}


@dataclass(frozen=True)
class LayerTable(Tabular):
    """`gemms` has those of each count of tokens in turn."""

    about: str
    gemms: list[LayerGemm]
    notes: list[str]

    def of(self, tokens: int) -> list[LayerGemm]:
        return [gemm for gemm in self.gemms if gemm.tokens == tokens]

    @property
    def times_us(self) -> dict[int, float]:
        """The layer's GEMMs together, by the count of tokens."""
        return {gemm.tokens: sum(each.result.time_us for each in self.of(gemm.tokens)) for gemm in self.gemms}

    def records(self) -> list[dict[str, Any]]:
        return [gemm.record() for gemm in self.gemms]

    def to_dict(self) -> dict[str, Any]:
        def entry(gemm: LayerGemm) -> dict[str, Any]:
            return {"name": gemm.name, "time_us": gemm.result.time_us, "kernel": gemm.kernel, **gemm.parameters} | {
                "result": gemm.result.to_dict()
            }

        steps = [{"tokens": n, "time_us": us, "gemms": list(map(entry, self.of(n)))} for n, us in self.times_us.items()]
        return {"about": self.about, "steps": steps, "notes": self.notes}

    def _repr_html_(self) -> str:
        totals = ({"tokens": tokens, "time_us": us} for tokens, us in self.times_us.items())
        notes = "".join(map(html_note, self.notes))
        return html_table(self.records(), self.about, len(self.gemms)) + html_table(totals, "In all") + notes
