"""`routecert.fit`: from a data frame to a run. The frame is saved, and then read as any user's file is."""

import shutil
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas
import yaml
from numpy.typing import ArrayLike
from pyarrow import parquet

from routecert import configs
from routecert.acquire.options import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.datamodules import OwnData
from routecert.errors import InputError
from routecert.models import ReferenceModule
from routecert.networks import Encoder
from routecert.pipeline.changes import by_group
from routecert.pipeline.pipeline import Pipeline
from routecert.pipeline.run import Run
from routecert.readers.frames import as_arrays, as_arrow, columns_of, holds_categories, is_table
from routecert.run_folder import RunFolder
from routecert.store.files import atomic_path, hash_file, hash_json, write_npz

_FRAME = "The frame"
_COLUMN_OPTIONS = ("unit", "case_id", "fold", "categorical", "attributes")


def fit(
    frame: pandas.DataFrame | Mapping[Any, ArrayLike],
    label: Any,
    sources: Sequence[Mapping[str, Any] | str],
    *,
    model: Any = None,
    encoders: Mapping[str, Encoder] | None = None,
    run_dir: str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> Run:
    """Train, plan and certify with the settings of `--config auto`, against the true label.

    The columns that it uses are copied into the run folder. Nothing is printed, or sent to W&B.

    Args:
        frame: A row per case, or arrays by name whose first axis is the case. Text columns are categories.
        label: The column of the class.
        sources: Each with its `name`, `columns`, `cost`, `requires` and `mandatory`, or just a column's name.
        model: A scikit-learn classifier, which is cloned for each pattern of the menu.
        encoders: Your own, by source name.
        run_dir: The run folder. The default lies under runs/, and is named after the data and the models.
        seed: Seeds training.
        **options: Any option of the certification, the policy or `OwnData`, such as `alpha`, `miss_cap`,
            `max_mean_cost`, `min_answered` and `unit`. **Give `unit` whenever one can have several rows.**
    """
    auto = yaml.safe_load((resources.files(configs) / "auto.yaml").read_bytes())
    groups, columns = by_group(options, OwnData), columns_of(frame)
    described = _described(columns, label, sources, groups["data"])
    parts: dict[str, Any] = {
        "reference": ReferenceModule(**auto["reference"], encoders=dict(encoders) if encoders else None),
        "policy": PolicyOptions(**auto["policy"] | groups["policy"]).with_model(model),
        "certification": CertificationOptions(
            **auto.get("certification", {}) | {"target": "label"} | groups["certification"]
        ),
    }
    with TemporaryDirectory() as scratch:
        saved = _save(
            columns,
            OwnData(**described).layout.spelt_as_in(Path(_FRAME), list(columns)).columns,
            Path(scratch),
        )
        name = hash_file(saved)[:16] + saved.suffix
        data = OwnData(scratch, file=saved.rename(saved.with_name(name)).name, **described)
        try:
            data.setup()
        except InputError as error:
            raise InputError(str(error).replace(str(Path(scratch, name)), _FRAME)) from None
        settings = Pipeline(data, seed=seed, **parts).settings.training()
        run = RunFolder(Path(run_dir or Path("runs", f"frame-{hash_json([name, settings])[:8]}")))
        pipeline = Pipeline(
            OwnData(str(run.data), file=name, **described), run_dir=run.root, seed=seed, quiet=True, **parts
        )
        if run.splits.exists() and not (run.data / name).exists() and any(run.root.glob("checkpoints/*/*")):
            raise InputError(f"{run.root} holds a run on other data. Give another run_dir.")
        with atomic_path(run.data / name) as partial:
            shutil.copyfile(Path(scratch, name), partial)
    return pipeline.fit()


def _described(
    columns: Mapping[str, Any],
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
    described |= {"label": str(label), "sources": list(map(_plain_entry, entries))}
    layout = OwnData(**described).layout.spelt_as_in(Path(_FRAME), list(columns))
    inputs = [column for own in layout.sources.values() for column in own]
    for name in (name for name in inputs if columns[name].dtype.kind in "mM"):
        raise InputError(
            f"The column {name!r} holds dates or times. Turn it into numbers, such as an age in days."
        )
    categorical = [name for name in inputs if name in layout.categorical or holds_categories(columns[name])]
    return described | {"categorical": categorical or None}


def _plain_entry(entry: dict[str, Any]) -> dict[str, Any]:
    names = {key: _as_text(entry[key]) for key in ("name", "columns", "requires") if key in entry}
    return {
        key: value.item() if isinstance(value, np.generic) else value for key, value in entry.items()
    } | names


def _as_text(names: Any) -> Any:
    """A tuple of a frame with several levels of columns goes inside a list."""
    if pandas.api.types.is_list_like(names):
        return [str(name) for name in names]
    return None if names is None else str(names)


def _save(columns: Mapping[str, Any], used: Sequence[str], folder: Path) -> Path:
    if is_table({name: columns[name] for name in used}):
        parquet.write_table(as_arrow(columns, used), path := folder / "cases.parquet")
    else:
        write_npz(path := folder / "cases.npz", as_arrays(columns, used))
    return path
