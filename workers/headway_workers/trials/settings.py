"""Trial metadata for workers, stored as `SETTINGS_FILE` in the snapshot's archive."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from headway_workers.trials.script import ScriptDefinition

SETTINGS_FILE = Path("/.headway-trial.json")


@dataclass(frozen=True)
class TrialSettings:
    """Trial metadata that the probe run records at submission.

    Attributes:
        script: None for a function.
        goals: The goal of the default metric, followed by those of the other declared metrics.
        point_metrics: The metrics of the first point that has the default metric.
        source: The `report_reader.Source` of that point.
        preloaded_modules: The library modules that the trial imported, in order.
        uses_wandb: Whether a file of the script imports `wandb`.
        can_preload_torch: Whether the trial imports torch, and imports no library after it has set a variable.
    """

    script: ScriptDefinition | None
    goals: dict[str, str]
    point_metrics: tuple[str, ...] = ()
    source: int = 0
    preloaded_modules: tuple[str, ...] = ()
    uses_wandb: bool = False
    can_preload_torch: bool = False

    def serialize(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_archive(cls, content: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(archive.read(SETTINGS_FILE.name))
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in document.items()
        }
        fields["script"] = document["script"] and ScriptDefinition.from_document(document["script"])
        return cls(**fields)
