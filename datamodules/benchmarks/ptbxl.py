"""PTB-XL: twelve-lead ECGs, bought in stages."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from routecert.datamodules.case_set import CaseSet, Rows
from routecert.datamodules.io.caching import CacheWriter, cached
from routecert.datamodules.io.fetching import download_lock, fetch, fetch_all
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.role_data import RoleDataModule, Split
from routecert.datamodules.roles.draws import shuffled
from routecert.datamodules.roles.matching import matched_sample
from routecert.datamodules.roles.splitting import assign_roles, check_one_fold_per_unit, first_of_each_unit
from routecert.datamodules.source_entries import check_entries, names_in
from routecert.errors import InputError
from routecert.progress import bar
from routecert.ranges import Count, Range, check_ranges
from routecert.readers.ecg import read_leads
from routecert.splits import ROUTED_ROLES, Population, Role
from routecert.task import Source, SourceFormat, Task

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
DERIVED_LEADS = ("III", "aVR", "aVL", "aVF")  # linear in I and II
SAMPLING_RATE, N_SAMPLES = 100.0, 1000
DEFAULT_STAGES = (
    {"name": "I", "leads": LEADS[:1], "cost": 1},
    {"name": "limb", "leads": LEADS[1:6], "cost": 2},
    {"name": "chest", "leads": LEADS[6:], "cost": 2},
)
DATABASE, STATEMENTS = "ptbxl_database.csv", "scp_statements.csv"
_REMEDY = (
    f"Give --data.data_dir the PTB-XL folder (with {DATABASE} and records100), its zip or their parent "
    "folder, or add --data.download true."
)
_AGE_BANDS = {"under 40": 0, "40 to 59": 40, "60 to 74": 60, "75 and over": 75}
_RECORDS_PER_BLOCK = 250
_READER_VERSION = 2  # raise it when a cache could hold what is now refused
Fold = Annotated[int, Range(ge=1, le=10)]


class PTBXL(RoleDataModule):
    """PTB-XL at 100 Hz, in PhysioNet's layout. Wagner et al., Scientific Data 2020, CC BY 4.0."""

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        label: str = "MI",
        stages: list[dict[str, Any]] | None = None,
        training_folds: list[Fold] | None = None,
        tuning_share: float = 0.2,
        completion_share: float = 0.1,
        validated_tuning: bool = False,
        calibration_folds: list[Fold] | None = None,
        audit_folds: list[Fold] | None = None,
        evaluation_folds: list[Fold] | None = None,
        max_cases: Count | None = None,
        download: bool = False,
        url: str = "https://physionet.org/files/ptb-xl/1.0.3",
        cache_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Twelve-lead ECGs, bought in stages.

        Args:
            data_dir: The PTB-XL folder, its zip archive, or a folder above either.
            label: The superclass, subclass or SCP statement to detect.
            stages: Entries with `name`, `leads` and `cost`, and perhaps `requires`, which is otherwise the
                stage before. The first is mandatory. The default is lead I (1), the other limb leads (2),
                then V1 to V6 (2).
            training_folds: The folds of the reference, completion and tuning roles. The default is 1 to 8.
            tuning_share: The share of the training folds' patients that tune.
            completion_share: The share of the training folds' patients that fit the completion model.
            validated_tuning: Tune on patients like those of folds 9 and 10: validated by a cardiologist, and
                drawn to have the mix of diagnoses of all the training folds' patients.
            calibration_folds: The default is 9. Held-out roles that name the same fold divide its
                patients equally.
            audit_folds: The default is no audit role.
            evaluation_folds: The default is 10.
            max_cases: Keep at most this many cases per role, and read only those records.
            download: Fetch what is missing into `data_dir`, about 0.5 GB.
            url: Where `download` finds SHA256SUMS.txt and the files.
            cache_dir: Where parsed data is kept. The default is $ROUTECERT_CACHE or ~/.cache/routecert.
        """
        super().__init__(**kwargs)
        self.data_dir, self.label, self.max_cases = data_dir, label, max_cases
        self.validated_tuning = validated_tuning
        self.download, self.url, self.cache_dir = download, url.rstrip("/"), cache_dir
        sources = _staged_sources(DEFAULT_STAGES if stages is None else stages)
        self._task = self.priced(Task(sources, (f"no {label}", label)))
        self.training_folds = list(range(1, 9)) if training_folds is None else training_folds
        self.training_shares: dict[Role, float] = {
            "reference": 1 - tuning_share - completion_share,
            "completion": completion_share,
            "tuning": tuning_share,
        }
        self.held_out_folds: dict[Role, list[int]] = {
            "calibration": [9] if calibration_folds is None else calibration_folds,
            "audit": audit_folds or [],
            "evaluation": [10] if evaluation_folds is None else evaluation_folds,
        }
        if not all(share > 1e-9 for share in self.training_shares.values()):
            raise InputError(
                f"data.tuning_share is {tuning_share} and data.completion_share is {completion_share}. "
                "Give shares above 0 whose sum is below 1."
            )
        check_ranges("data.", PTBXL.__init__, locals())
        for role, folds in (("training", self.training_folds), *self.held_out_folds.items()):
            for fold in folds:
                if role != "training" and fold in self.training_folds:
                    raise InputError(
                        f"Fold {fold} is in both data.training_folds and data.{role}_folds, which would "
                        "put its patients in two roles. Remove it from one."
                    )

    def read(self) -> CaseSet:
        root = self._root()
        cases, records = _describe(root, self._task, self.label)
        self._role_rows = self._assign(cases, _unvalidated_ids(root) if self.validated_tuning else [])
        if self.max_cases is not None:
            rows = np.sort(np.concatenate(list(self._role_rows.values())))
            self._role_rows = {role: np.searchsorted(rows, kept) for role, kept in self._role_rows.items()}
            cases, records = _subset(cases, rows), [records[row] for row in rows]
        files = [Path(f"{record}{suffix}") for record in records for suffix in (".hea", ".dat")]
        missing = [file for file in files if not file.is_file()]
        if missing and self.download:
            self._download(root)
            missing = [file for file in missing if not file.is_file()]
        if missing:
            raise InputError(
                f"The record file {missing[0]} is missing ({len(missing):,} in all). Restore the files, or "
                "add --data.download true."
            )
        cache = cached(self.cache_dir, "ptbxl", files, _READER_VERSION, partial(_write_signals, records))
        return replace(cases, values=cache.values, values_hash=cache.values_hash)

    def split(self, cases: CaseSet) -> Split:
        description = "the first ECG of a new patient drawn like the PTB-XL calibration patients"
        return Split(self._role_rows, Population("new_units", description, "patient"))

    def _assign(self, cases: CaseSet, unvalidated_ids: Sequence[str]) -> dict[Role, Rows]:
        assert cases.fold is not None
        check_one_fold_per_unit(cases.unit, cases.fold, "patient")
        fold_of = cases.fold.astype(np.int64)
        training = np.flatnonzero(np.isin(fold_of, self.training_folds))
        roles = self._deal_training(cases, training, unvalidated_ids)
        roles |= {role: np.empty(0, dtype=np.int64) for role in self.held_out_folds}
        for fold in range(1, 11):
            shares = {role: 1.0 for role, folds in self.held_out_folds.items() if fold in folds}
            members = np.flatnonzero(fold_of == fold)
            for role, rows in (
                assign_roles(cases.unit, members, shares, self.split_seed).items() if shares else ()
            ):
                roles[role] = np.concatenate([roles[role], rows])
        for role, rows in roles.items():
            # Rows are in the order of ecg_id, so the first is the patient's lowest.
            kept = first_of_each_unit(cases.unit, np.sort(rows)) if role in ROUTED_ROLES else rows
            roles[role] = kept[shuffled(cases.case_id[kept], self.split_seed, "cap")[: self.max_cases]]
        return roles

    def _deal_training(self, cases: CaseSet, rows: Rows, unvalidated_ids: Sequence[str]) -> dict[Role, Rows]:
        roles = assign_roles(cases.unit, rows, self.training_shares, self.split_seed)
        if not self.validated_tuning:
            return roles
        assert cases.extra_targets is not None
        first = first_of_each_unit(cases.unit, rows)
        patients, size = cases.unit[first], len(np.unique(cases.unit[roles["tuning"]]))
        validated = ~np.isin(patients, cases.unit[np.isin(cases.case_id, unvalidated_ids)])
        if validated.sum() < size:
            raise InputError(
                f"data.tuning_share asks for {size:,} patients, and the training folds have "
                f"{validated.sum():,} validated ones. Lower it, or set data.validated_tuning to false."
            )
        # Folds 9 and 10 are validated and have the whole set's diagnoses. The validated patients of the
        # other folds have fewer inferior infarctions, and would flatter lead I if drawn evenly.
        chosen = matched_sample(patients, cases.extra_targets[first] > 0, validated, size, self.split_seed)
        tunes = np.isin(cases.unit[rows], chosen)
        others = {role: share for role, share in self.training_shares.items() if role != "tuning"}
        return assign_roles(cases.unit, rows[~tunes], others, self.split_seed) | {"tuning": rows[tunes]}

    def _root(self) -> Path:
        folder = given_folder(self.data_dir, _REMEDY)
        database = find(folder, [DATABASE], self.cache_dir, [STATEMENTS, "records100/*"])
        if database is None and not self.download:
            raise not_found(folder, DATABASE, _REMEDY)
        root = folder if database is None else database.parent
        if self.download and not all((root / table).is_file() for table in (DATABASE, STATEMENTS)):
            self._download(root)
        return root

    def _download(self, root: Path) -> None:
        with download_lock(root):
            # A SHA256SUMS.txt that is there already may be the user's, and of another version.
            listing, address = root / ".SHA256SUMS.txt", f"{self.url}/SHA256SUMS.txt"
            listing.unlink(missing_ok=True)
            fetch(address, listing, None, progress=False)
            lines = (line.split(maxsplit=1) for line in listing.read_text("utf-8", "replace").splitlines())
            sums = {line[1].lstrip("*").removeprefix("./"): line[0] for line in lines if len(line) == 2}
            if not {DATABASE, STATEMENTS} <= set(sums):
                raise InputError(f"{address} does not list PTB-XL's tables. Check data.url.")
            wanted = [
                name for name in sums if name in (DATABASE, STATEMENTS) or name.startswith("records100/")
            ]
            fetch_all(self.url, root, {name: sums[name] for name in wanted})


def _staged_sources(stages: Sequence[Mapping[str, Any]]) -> tuple[Source, ...]:
    check_entries("stages", stages, ("name", "leads", "cost", "requires"))
    spelling = {lead.casefold(): lead for lead in LEADS}
    sources: list[Source] = []
    sold: list[str] = []
    held: dict[str, set[str]] = {}  # by stage: its leads, and those that it requires
    for stage in stages:
        name = stage["name"]
        leads = tuple(spelling.get(lead.casefold(), lead) for lead in names_in(stage, "leads"))
        sold += leads
        if not leads or any(lead not in LEADS or sold.count(lead) > 1 for lead in leads):
            raise InputError(
                f"Stage {name!r} has the leads [{', '.join(leads)}]. Choose from {', '.join(LEADS)}, "
                "and put each lead in one stage only."
            )
        requires = names_in(stage, "requires") or tuple(source.name for source in sources[-1:])
        if unknown := set(requires) - set(held):
            raise InputError(
                f"Stage {name!r} requires {min(unknown)!r}, which is no earlier stage. List it first."
            )
        held[name] = {*leads, *(lead for earlier in requires for lead in held[earlier])}
        if (derived := [lead for lead in leads if lead in DERIVED_LEADS]) and not {"I", "II"} <= held[name]:
            raise InputError(
                f"Stage {name!r} sells {derived[0]} before both I and II, from which it is computed, and "
                "would give them away. Move it to their stage or a later one."
            )
        form = SourceFormat("ecg", (len(leads), N_SAMPLES), leads, sampling_rate=SAMPLING_RATE, unit="mV")
        sources.append(Source(name, float(stage.get("cost", 1)), requires, not sources, form))
    return tuple(sources)


def _read_table(path: Path, columns: Sequence[str], index_col: int | None = None) -> Any:
    import pandas

    try:
        return pandas.read_csv(path, dtype=str, keep_default_na=False, index_col=index_col)[list(columns)]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read PTB-XL's table {path} ({error}). Restore it from a copy.") from None


def _describe(root: Path, task: Task, label: str) -> tuple[CaseSet, list[Path]]:
    """The cases with no signals yet, in the order of ecg_id, and the path of each one's record."""
    statements = _read_table(root / STATEMENTS, ["diagnostic_class", "diagnostic_subclass"], index_col=0)
    # The extra targets: superclasses, subclasses, then statements, each with the codes that imply it.
    levels = (statements["diagnostic_class"], statements["diagnostic_subclass"], statements.index)
    targets = [(name, np.asarray(level == name)) for level in levels for name in sorted(set(level) - {""})]
    names = [name for name, _ in targets]
    if label not in names:
        raise InputError(f"data.label is {label!r}. Choose from {', '.join(dict.fromkeys(names))}.")
    columns = ("ecg_id", "patient_id", "strat_fold", "age", "sex", "scp_codes", "filename_lr")
    table = _read_table(root / DATABASE, columns)
    position = {code: index for index, code in enumerate(statements.index)}
    coded = np.zeros((len(table), len(position)), dtype=np.float32)
    numbers = np.empty((len(table), 3), dtype=np.int64)
    ages = np.empty(len(table))
    for row, (*ids, age, _, codes, _) in enumerate(table.itertuples(index=False)):
        try:
            numbers[row], ages[row] = [int(float(text)) for text in ids], float(age or "nan")
            # A likelihood of 0 means unknown, not absent: every listed code counts.
            coded[row, [position[code] for code in ast.literal_eval(codes)]] = 1
        except (ValueError, SyntaxError, KeyError, TypeError, OverflowError) as error:
            raise InputError(
                f"{root / DATABASE} has a bad id, fold, age or scp_codes in the row of ecg_id {ids[0]} "
                f"({type(error).__name__}: {error}). Restore the file from a copy."
            ) from None
    extra = np.minimum(coded @ np.array([codes for _, codes in targets], dtype=np.float32).T, 1)
    bands = np.array(list(_AGE_BANDS))[np.digitize(ages, list(_AGE_BANDS.values())) - 1]
    sexes = [{"0": "male", "1": "female"}.get(sex.removesuffix(".0"), "unknown") for sex in table["sex"]]
    case_id, unit, fold = (np.array([str(number) for number in column], dtype=str) for column in numbers.T)
    cases = CaseSet(
        task,
        values=np.empty((0, len(LEADS), N_SAMPLES), dtype=np.float32),
        values_hash="",
        columns=[[LEADS.index(lead) for lead in source.format.channels] for source in task.sources],
        case_id=case_id,
        unit=unit,
        label=extra[:, names.index(label)].astype(np.int64),
        fold=fold,
        extra_targets=extra,
        attributes={"sex": np.array(sexes), "age": np.where(np.isnan(ages), "unknown", bands)},
    )
    order = np.argsort(numbers[:, 0], kind="stable")
    return _subset(cases, order), [root / name for name in table["filename_lr"].to_numpy()[order]]


def _unvalidated_ids(root: Path) -> list[str]:
    rows = _read_table(root / DATABASE, ["ecg_id", "validated_by_human"]).itertuples(index=False)
    return [str(int(float(ecg_id))) for ecg_id, flag in rows if flag.casefold() not in ("true", "1", "1.0")]


def _subset(cases: CaseSet, rows: Rows) -> CaseSet:
    fields = ("case_id", "unit", "label", "fold", "extra_targets")
    attributes = {name: groups[rows] for name, groups in cases.attributes.items()}
    return replace(cases, **{name: getattr(cases, name)[rows] for name in fields}, attributes=attributes)


def _write_signals(records: Sequence[Path], writer: CacheWriter) -> None:
    read = partial(read_leads, leads=LEADS, sampling_rate=SAMPLING_RATE, n_samples=N_SAMPLES)
    signals = map(read, bar("Caching PTB-XL", records, unit="record"))
    while block := list(islice(signals, _RECORDS_PER_BLOCK)):
        writer.append(np.stack(block))
