"""`routecert.fit`: from a data frame to a run."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike
from pyarrow import parquet

from routecert.acquire.options import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.datamodules import OwnData
from routecert.errors import InputError
from routecert.models import ReferenceModule
from routecert.networks import Encoder
from routecert.pipeline.changes import by_group
from routecert.pipeline.pipeline import Pipeline
from routecert.pipeline.run import Run
from routecert.readers.cells import Table
from routecert.readers.dialect import Dialect
from routecert.readers.frames import FRAME, Frame
from routecert.readers.profile import is_mostly_numbers, raw_kind
from routecert.run_folder import RunFolder
from routecert.store.files import atomic_path, hash_json
from routecert.store.ownership import check_own_folder

_COLUMN_OPTIONS = ("unit", "time", "case_id", "fold", "categorical", "attributes", "measurements")


def fit(
    frame: pandas.DataFrame | Mapping[Any, ArrayLike] | Any,
    label: Any = None,
    sources: Sequence[Mapping[str, Any] | str] = (),
    *,
    certify: bool = True,
    model: Any = None,
    encoders: Mapping[str, Encoder] | None = None,
    run_dir: str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> Run:
    """Train, plan and certify with the default settings.

    The columns that it uses are copied into the run folder, for its owner alone, and nowhere else.
    Nothing is sent to W&B, and nothing but progress bars is printed.

    Args:
        frame: A row per case, or arrays by name whose first axis is the case. Text columns are categories,
            unless they hold free text or the paths of clips or images.
        label: The column of the class or the number, or its values. A cascade may have none.
        sources: Each with its `name`, `columns`, `cost`, `requires` and `mandatory`, or just a column's name.
        certify: With False it only plans, and reads no calibration case. `Run.certify` goes on from there.
        model: A scikit-learn classifier, which is cloned for each pattern of the menu. Or a ready
            model, such as a `FrozenEstimator`, which has never seen these cases and is used as it is.
        encoders: Your own, by source name.
        run_dir: The run folder. The default lies under runs/, and is named after the data and the models.
        seed: Seeds training.
        **options: Any option of the certification, the policy or `OwnData`, such as `alpha`, `miss_cap`,
            `max_mean_cost`, `min_answered` and `unit`.

    Raises:
        InputError: The table raises questions, such as whether a patient can have several rows. The message
            names the option that answers each.
    """
    groups, cases = by_group(options, OwnData), Frame(frame)
    if pandas.api.types.is_list_like(label) and not (
        isinstance(label, tuple) and str(label) in cases.columns
    ):
        label = cases.add_label(label)
    described = _described(cases, label, sources, groups["data"])
    described.setdefault("cache", False)
    parts: dict[str, Any] = {
        "reference": ReferenceModule(encoders=dict(encoders)) if encoders else None,
        "policy": PolicyOptions(**groups["policy"]),
        "model": model,
        "certification": CertificationOptions(**groups["certification"]),
    }
    name, copy = _as_file(cases, OwnData(**described).layout.spelt_as_in(cases.header).columns)

    def pipeline_in(run: RunFolder) -> Pipeline:
        data = OwnData(str(run.data), file=name, **described)
        data.use_frame(cases)
        return Pipeline(data, run_dir=run.root, seed=seed, quiet=True, **parts)

    if not run_dir:
        settings = pipeline_in(RunFolder(Path("runs"))).settings.training()
        run_dir = Path("runs", f"frame-{hash_json([name, settings])[:8]}")
    run = RunFolder(Path(run_dir))
    check_own_folder(run, of_table=False)
    if run.splits.exists() and not (run.data / name).exists():
        raise InputError(f"{run.root} holds a run on other data. Give another run_dir.")
    pipeline = pipeline_in(run)
    pipeline.ask()  # before anything is written
    _write_privately(run.data / name, copy)
    return pipeline.fit(certify=certify)


def _described(
    frame: Frame,
    label: Any,
    sources: Sequence[Mapping[str, Any] | str],
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """The arguments of `OwnData`, with names as text, and the categories that the columns' types show."""
    for name in set(options) & {"data_dir", "file"}:
        raise InputError(f"{name} names a file, and the cases are in the frame. Drop it.")
    if isinstance(sources, str | Mapping):
        raise InputError("sources must be a list, as in [{'name': 'blood', 'columns': ['hb'], 'cost': 12}].")
    entries = [dict(entry) if isinstance(entry, Mapping) else {"name": entry} for entry in sources]
    described = {
        name: _as_text(value) if name in _COLUMN_OPTIONS else value for name, value in options.items()
    }
    described |= {"label": _as_text(label), "sources": (entries := list(map(_plain_entry, entries)))}
    layout = OwnData(**described).layout.spelt_as_in(frame.header)
    listed, plain = set(layout.categorical), list[str]()
    for entry in (entry for entry in entries if entry["name"] not in layout.declared):
        columns = layout.sources[entry["name"]]
        kinds = {
            name: None if name in listed else _raw_kind(frame, name, "transform" in entry) for name in columns
        }
        if not any(kinds.values()):
            plain += columns
        elif len(set(kinds.values())) == 1:
            entry["kind"] = str(kinds[columns[0]])
        else:
            name, kind = next(pair for pair in kinds.items() if pair[1])
            raise InputError(
                f"The column {name!r} holds {kind}, unlike others of {entry['name']!r}. "
                "Give it its own source."
            )
    if any(entry.get("kind") in ("audio", "image") for entry in entries):
        described.setdefault("media_dir", str(Path.cwd()))
    for name in filter(frame.holds_times, plain):
        raise InputError(
            f"The column {name!r} holds dates or times. Turn it into numbers, such as an age in days."
        )
    categorical = [name for name in plain if name in listed or _holds_categories(frame, name)]
    return described | {"categorical": categorical or None}


def _raw_kind(frame: Frame, name: str, is_transformed: bool) -> str | None:
    if frame.is_categorical(name) or not frame.holds_text(name):
        return None
    texts = Table.from_arrow(frame.as_arrow([name]), FRAME).strings(name)
    return raw_kind(texts) or ("text" if is_transformed else None)


def _holds_categories(frame: Frame, name: str) -> bool:
    """Numbers with a few texts such as `<0.01` are no categories. Reading them names the first text."""
    if frame.is_categorical(name):
        return True
    if not frame.holds_text(name):
        return False
    # With a decimal mark given, no text such as 1,240 is refused as doubtful.
    return not is_mostly_numbers(Table.from_arrow(frame.as_arrow([name]), FRAME, Dialect(decimal=".")), name)


def _plain_entry(entry: dict[str, Any]) -> dict[str, Any]:
    names = {
        key: _as_text(entry[key])
        for key in ("name", "columns", "requires", "answer", "confidence", "correct")
        if key in entry
    }
    return {
        key: value.item() if isinstance(value, np.generic) else value for key, value in entry.items()
    } | names


def _as_text(names: Any) -> Any:
    """A tuple of a frame with several levels of columns goes inside a list."""
    if pandas.api.types.is_list_like(names):
        return [str(name) for name in names]
    return None if names is None else str(names)


def _as_file(frame: Frame, used: Sequence[str]) -> tuple[str, memoryview]:
    """The name and the content of the file from which later commands read the cases."""
    names, file = sorted(used, key=frame.header.positions.__getitem__), io.BytesIO()
    if frame.is_table(names):
        parquet.write_table(frame.as_arrow(names), file)
        suffix = ".parquet"
    else:
        arrays: dict[str, Any] = frame.as_arrays(names)
        np.savez_compressed(file, **arrays)
        suffix = ".npz"
    return hashlib.sha256(file.getbuffer()).hexdigest()[:16] + suffix, file.getbuffer()


def _write_privately(path: Path, content: memoryview) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_path(path) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(content)
