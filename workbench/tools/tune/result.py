"""What a search found, and the JSON file that keeps it."""

import json
import math
import os
import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls import options as checked
from workbench.calls import rule_text
from workbench.calls.call import Bindable
from workbench.calls.fitted import Shapes, tuned
from workbench.calls.launch_rules import Rule, functions
from workbench.calls.values import shown, to_dtype
from workbench.core import units
from workbench.core.dtypes import BY_NAME, name_of
from workbench.core.spelling import spelt
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.tools.bench import sampling
from workbench.tools.bench.compare import aligned
from workbench.tools.bench.timing import clock_name, percent
from workbench.tools.tune.space import Config, describe, label

FORMAT, VERSION = "metal-workbench tuning", 2
MAX_FILE_BYTES = 1 << 28

SHOWN = 5  # Rows in a table of the best.


@dataclass(frozen=True, repr=False)
class Trial:
    """One configuration: its times, or the reason that it was rejected."""

    config: Config
    samples: tuple[float, ...] = ()  # Few for one that was plainly slow.
    rejected: str | None = None
    finalist: bool = False  # Whether it was timed again, in turns with the other fast ones.
    tied: bool = False  # Whether it is not the best, yet within the noise of it.

    @property
    def median(self) -> float | None:
        """Seconds, or None if it was rejected."""
        return statistics.median(self.samples) if self.samples else None

    def __repr__(self) -> str:
        return f"<{describe(self.config)}: {self.rejected or units.seconds(self.median or 0)}>"


@dataclass(frozen=True, repr=False)
class Tuning:
    """The trials in the order that they ran. ``tuning.kernel(*args)`` runs the best."""

    name: str
    device: str  # Its label, and its name in brackets.
    space: dict[str, tuple]
    size: int  # How many configurations the constraints allow. An estimate above 100,000.
    trials: Sequence[Trial]
    best: Config
    options: dict[str, Any]  # The launch options of the best, with their rules.
    seconds: float  # That the search took.
    stopped: str | None  # Why some were not tried: "budget", "max_trials" or "interrupt".
    wall_time: bool
    warnings: tuple[str, ...]
    _subject: str  # A digest of the kernel's text and its arguments' shapes.
    notes: tuple[str, ...] = ()  # What to keep in mind when reading the times.
    _shapes: Shapes = field(default_factory=dict)  # Of the inputs.
    _dtypes: tuple[str, ...] | None = None  # Of the arrays. Version 1 does not have them.
    _values: dict[str, Any] = field(default_factory=dict)  # What `options` gave on those inputs.
    _kernel: Bindable | None = field(default=None, compare=False)

    @property
    def kernel(self) -> Any:
        """The kernel, with the best configuration as its defaults."""
        if self._kernel is None:
            raise WorkbenchError(
                f"a saved tuning does not hold its kernel. Write {self.name}.with_options("
                "**tuning.options)."
            )
        return self._kernel

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernel": None}

    @property
    def median(self) -> float:
        """The best configuration's time, in seconds."""
        return self._ranked()[0].median or 0.0

    @property
    def speedup(self) -> float:
        """Of the best over the first configuration that was right."""
        return next(trial.median for trial in self.trials if trial.median) / self.median

    def header(self) -> str:
        """The best configuration's defines, as Metal text. Rules give their tuned values."""
        defines = checked.defines((self._values or self.options).get("defines"))
        head = " ".join(f"// {self.name} on {self.device}: {describe(self.best)}".split())
        return "\n".join([head, *(f"#define {name} {text}" for name, text in defines), ""])

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write JSON that `wb.load_tuning` reads. A failure leaves an earlier file as it was."""
        fields = {name.lstrip("_"): value for name, value in vars(self).items()}
        fields["trials"] = [vars(trial) for trial in self.trials]
        del fields["kernel"]
        try:
            fields["options"] = checked.resolved(self.options, rule_text.written)
        except rule_text.Unwritable as error:
            message = (
                f"a rule of {self.name} cannot be saved, because {error}. The file holds the"
                " values for the shapes that were tuned, and warns on others."
            )
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
            fields["options"] = self._values
        sizes = [fields["options"].get(name) for name in ("grid", "groups")]
        fields["fixed"] = any(v is not None and not any(functions(v)) for v in sizes)
        text = json.dumps({"format": FORMAT, "version": VERSION, **_encoded(fields)}, indent=1)
        path = Path(path).expanduser()
        draft = path.parent / f".{path.name}.{os.getpid()}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_text(text + "\n", encoding="utf-8")
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise WorkbenchError(f"cannot save to {path}: {error.strerror}.") from None
        return path

    def __repr__(self) -> str:
        facts = "; ".join(f"{label} {value}" for label, value in self._facts().items())
        rejected = [trial for trial in self.trials if trial.rejected]
        return "\n".join(
            [
                f"{self.name} on {self.device}: the best is {describe(self.best)}",
                *(f"Warning: {warning}" for warning in self.warnings),
                facts,
                *aligned(self._table(SHOWN)),
                *(f"Rejected {describe(t.config)}: {t.rejected}" for t in rejected[:SHOWN]),
                *self._notes(),
            ]
        )

    def _ranked(self) -> list[Trial]:
        """Those that were right, the best first."""
        right = (trial for trial in self.trials if trial.samples)
        best = describe(self.best)
        return sorted(right, key=lambda t: (describe(t.config) != best, not t.finalist, t.median))

    def _facts(self) -> dict[str, str]:
        return {
            clock_name(self.wall_time): units.seconds(self.median),
            "against the first": f"{self.speedup:.2f}× as fast",
            "tried": f"{len(self.trials):,} of {self.size:,} in {units.seconds(self.seconds)}",
            "rejected": f"{sum(bool(trial.rejected) for trial in self.trials):,}",
        }

    def _table(self, count: int) -> list[tuple[str, ...]]:
        rows = [(*self.space, "median", "spread", "")]
        for place, trial in enumerate(self._ranked()[:count]):
            median = trial.median or 0
            standing = sampling.standing(median / self.median, trial.tied) if place else "best"
            times = units.seconds(median), percent(sampling.spread(trial.samples)), standing
            rows.append((*map(label, trial.config.values()), *times))
        return rows

    def _notes(self) -> list[str]:
        reasons = {
            "budget": "The time budget ran out",
            "max_trials": "The search reached max_trials",
            "interrupt": "The search was interrupted, so these times are rough",
        }
        if self.stopped not in reasons:
            return [*self.notes]
        how = f"To go on from here, pass {spelt('this result as resume=', '--resume')}."
        return [*self.notes, f"{reasons[self.stopped]}. {how}"]


def load_tuning(path: str | os.PathLike[str]) -> Tuning:
    """Read what `Tuning.save` wrote."""
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"expected the path of a saved tuning, not {shown(path)}.")
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {units.size(MAX_FILE_BYTES)}")
        saved = json.loads(path.read_bytes())
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ValueError(f'it does not have "format": "{FORMAT}"')
        if _typed(saved["version"], int) > VERSION:
            raise WorkbenchError(
                f"{path} is a tuning of version {saved['version']}, and this workbench reads up to"
                f" version {VERSION}. Upgrade metal-workbench."
            )
        return _tuning(_decoded(saved))
    except OSError as error:
        raise WorkbenchError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise WorkbenchError(f"{path} is not a saved tuning: {reason}.") from None


def _tuning(saved: dict[str, Any]) -> Tuning:
    space = {name: _typed(values, tuple) for name, values in _typed(saved["space"], dict).items()}
    labels = {name: set(map(label, values)) for name, values in space.items()}

    def config(given: Any) -> Config:
        ordered = {name: _typed(given, dict)[name] for name in space}
        if any(label(value) not in labels[name] for name, value in ordered.items()):
            raise ValueError(f"{describe(ordered)} is not in its space")
        return ordered

    def trial(given: Any) -> Trial:
        samples = tuple(map(float, _typed(_typed(given, dict)["samples"], tuple)))
        rejected = _typed(given["rejected"], str | None)
        if bool(samples) == bool(rejected) or not all(0 < s < math.inf for s in samples):
            raise ValueError("a trial must have either positive times or a reason")
        flags = (_typed(given[name], bool) for name in ("finalist", "tied"))
        return Trial(config(given["config"]), samples, rejected, *flags)

    trials, best = tuple(map(trial, _typed(saved["trials"], tuple))), config(saved["best"])
    if not any(t.samples and describe(t.config) == describe(best) for t in trials):
        raise ValueError("its best configuration has no time")
    options, since_1 = _typed(saved["options"], dict), list[Any]()
    if saved["version"] > 1:
        shapes = {name: _typed(v, tuple) for name, v in _typed(saved["shapes"], dict).items()}
        dtypes = None if saved["dtypes"] is None else _texts(saved["dtypes"])
        since_1 = [_texts(saved["notes"]), shapes, dtypes, _typed(saved["values"], dict)]
        for name in ("grid", "groups") if _typed(saved["fixed"], bool) else ():
            if options.get(name) is not None:
                options[name] = tuned(options[name], shapes)
    return Tuning(
        _typed(saved["name"], str),
        _typed(saved["device"], str),
        space,
        _typed(saved["size"], int),
        trials,
        best,
        options,
        float(saved["seconds"]),
        _typed(saved["stopped"], str | None),
        _typed(saved["wall_time"], bool),
        _texts(saved["warnings"]),
        _typed(saved["subject"], str),
        *since_1,
    )


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(_typed(text, str) for text in _typed(value, tuple))


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{shown(value)} is of the wrong type")
    return value


def _encoded(value: Any) -> Any:
    """What JSON lacks becomes an object with one key, which starts with a dollar sign."""
    if isinstance(value, np.generic | np.ndarray | mx.array):
        value = value.tolist()
    if isinstance(value, Rule):
        return {"$rule": repr(value)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _encoded(item) for key, item in value.items()}
        return {"$pairs": _encoded(list(value.items()))}
    if isinstance(value, list | tuple | range):
        return list(map(_encoded, value))
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return {"$complex" if isinstance(value, complex) else "$float": str(value)}
    if isinstance(value, mx.Dtype | np.dtype | type):
        try:
            return {"$dtype": name_of(to_dtype(value, "it"))}
        except WorkbenchError:
            return label(value)
    # Anything else can only be the value of a rejected trial.
    return value if isinstance(value, str | int | float | None) else label(value)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    readers: dict[str, Any] = {
        "$pairs": dict,
        "$complex": complex,
        "$float": float,
        "$rule": rule_text.parsed,
        "$dtype": BY_NAME.__getitem__,
    }
    items = {key: _decoded(item) for key, item in value.items()}
    return next((readers[key](item) for key, item in items.items() if key in readers), items)
