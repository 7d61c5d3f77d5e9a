"""Writes small, learnable data sets in each true format. Each function returns the folder that it filled."""

import pickle

import h5py
import numpy as np

LEADS = ["I", "II", "III", "AVR", "AVL", "AVF", "V1", "V2", "V3", "V4", "V5", "V6"]
STATEMENTS = """\
,description,diagnostic,form,rhythm,diagnostic_class,diagnostic_subclass
NORM,normal ECG,1.0,,,NORM,NORM
IMI,inferior myocardial infarction,1.0,,,MI,IMI
INJAS,subendocardial injury in anteroseptal leads,1.0,,,MI,AMI
NDT,non-diagnostic T abnormalities,1.0,1.0,,STTC,STTC
SR,sinus rhythm,,,1.0,,
"""
WIDTHS = {"text": 12, "audio": 6, "vision": 5}
THYROID_HISTORY = [
    *("age", "sex", "on_thyroxine", "query_on_thyroxine", "on_antithyroid_medication", "sick", "pregnant"),
    *("thyroid_surgery", "I131_treatment", "query_hypothyroid", "query_hyperthyroid", "lithium", "goitre"),
    *("tumor", "hypopituitary", "psych"),
]


def write_record(path, signals, leads=LEADS, rate=100, unit="mV"):
    """Write (leads, time) in mV as PTB-XL does: 16 bits at 1000 per mV, with -32768 for a gap."""
    digital = np.nan_to_num(np.round(signals * 1000), nan=-32768).astype("<i2")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".dat").write_bytes(digital.T.tobytes())
    lines = [f"{path.name} {len(leads)} {rate} {signals.shape[1]}"]
    for lead, row in zip(leads, digital, strict=True):
        lines.append(f"{path.name}.dat 16 1000.0(0)/{unit} 16 0 {row[0]} {row.sum() % 65536} 0 {lead}")
    path.with_suffix(".hea").write_text("\n".join(lines) + "\n")


def ptbxl(folder, patients_per_fold=6):
    """Every second patient has an infarction, and every fifth a second record. `ecg_id` has gaps."""
    rng = np.random.default_rng(0)
    rows = ["ecg_id,patient_id,age,sex,scp_codes,strat_fold,filename_lr,validated_by_human"]
    patients = list(range(10 * patients_per_fold))
    for index, patient in enumerate(patients + patients[::5]):
        ecg_id, sick = 2 * index + 1, patient % 2
        signals = rng.normal(0, 0.05, (12, 1000)) + np.sin(np.arange(1000) / (6 if sick else 16))
        one, two = signals[:2]
        signals[2:6] = two - one, -(one + two) / 2, one - two / 2, two - one / 2
        name = f"records100/{ecg_id // 1000 * 1000:05d}/{ecg_id:05d}_lr"
        write_record(folder / name, signals)
        codes = [{"NORM": 100.0, "SR": 0.0}, {"IMI": 0.0}, {"NDT": 100.0}, {"INJAS": 100.0}][patient % 4]
        age, fold = (25, 50, 300)[patient % 3], patient // patients_per_fold + 1
        valid = fold > 8 or patient % 7 > 0
        rows.append(f'{ecg_id},{patient + 100}.0,{age}.0,{patient // 2 % 2},"{codes}",{fold},{name},{valid}')
    (folder / "ptbxl_database.csv").write_text("\n".join(rows) + "\n")
    (folder / "scp_statements.csv").write_text(STATEMENTS)
    return folder


def mhealth(folder, samples_per_activity=230):
    """Ten logs, where unlabelled stretches part every second activity from the next."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 2, (13, 23))
    (folder / "MHEALTHDATASET").mkdir(parents=True)
    for subject in range(1, 11):
        labels = np.concatenate([[0] * 17 * (a % 2) + [a] * samples_per_activity for a in range(1, 13)])
        samples = np.column_stack([means[labels] + rng.normal(size=(len(labels), 23)), labels])
        np.savetxt(folder / f"MHEALTHDATASET/mHealth_subject{subject}.log", samples, "%.4g", "\t")
    return folder


def _frames(rng, label, modality, n_frames):
    return (rng.normal(0, 0.3, (n_frames, WIDTHS[modality])) + label + 0.25).astype(np.float32)


def mosei_sdk(folder, n_videos=40, aligned=False):
    """Seven clips of two seconds per video, with sentiments -3 to 3 in time and shuffled in the file."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    names = {
        "text": "TimestampedWordVectors",
        "audio": "COVAREP",
        "vision": "VisualFacet42",
        "labels": "Labels",
    }
    for modality, name in names.items():
        with h5py.File(folder / f"CMU_MOSEI_{name}.csd", "w") as file:
            root = file.create_group(f"any {name}")
            root.create_group("metadata")
            for number in range(n_videos):
                video = f"{number:06d}" if number % 2 else f"-vid_{number}"
                clips = []
                for clip in range(7):
                    if modality == "labels":
                        clips.append(([[clip - 3, 0, 0, 0, 0, 0, 0]], [[2 * clip, 2 * clip + 2]]))
                    else:
                        starts = 2 * clip + np.arange(4) / 2
                        clips.append((_frames(rng, clip - 3, modality, 4), np.c_[starts, starts + 0.5]))
                if modality == "labels" or aligned:
                    clips = [clips[index] for index in (3, 0, 6, 1, 5, 2, 4)]
                entries = {f"{video}[{index}]": clip for index, clip in enumerate(clips)}
                if not aligned:
                    entries = {video: [np.concatenate(part) for part in zip(*clips, strict=True)]}
                for key, (features, intervals) in entries.items():
                    root[f"data/{key}/features"] = np.asarray(features, dtype=np.float32)
                    root[f"data/{key}/intervals"] = np.asarray(intervals, dtype=np.float64)
    return folder


def _padded_fold(rng, labels, front):
    padding = [(2, 0) if front else (0, 2), (0, 0)]
    return {m: np.array([np.pad(_frames(rng, y, m, 4), padding) for y in labels]) for m in WIDTHS}


def write_pickle(path, content, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path.parent


def mosei_content(style, ids=True):
    rng, content = np.random.default_rng(0), {}
    for fold, n_videos in (("train", 20), ("valid", 8), ("test", 16)):
        labels = np.tile(np.arange(-3.0, 4), n_videos)
        clips = [(f"{fold}{video}", clip) for video in range(n_videos) for clip in range(7)]
        part = content[fold] = _padded_fold(rng, labels, front=style == "mult")
        if style == "mult":
            part["labels"] = labels.reshape(-1, 1, 1)
            if ids:
                part["id"] = np.array([[video, str(clip), str(clip + 1)] for video, clip in clips], dtype="S")
        else:
            part["regression_labels"] = labels
            part["id"] = [f"{video}$_${clip}" for video, clip in clips]
            part["audio_lengths"] = part["vision_lengths"] = [4] * len(labels)
    return content


def mosei_mmsa(folder):
    return write_pickle(folder / "unaligned_50.pkl", mosei_content("mmsa"))


def mosei_mult(folder, ids=True):
    return write_pickle(folder / "mosei_senti_data.pkl", mosei_content("mult", ids))


def iemocap_mult(folder, present_column=1):
    rng, content = np.random.default_rng(0), {}
    for fold, size in (("train", 80), ("valid", 20), ("test", 60)):
        labels = np.arange(size) % 4
        pair = [np.eye(4)[labels], 1 - np.eye(4)[labels]]
        one_hot = np.stack(pair[::-1] if present_column else pair, axis=2)
        content[fold] = {**_padded_fold(rng, labels, front=True), "labels": one_hot}
    return write_pickle(folder / "iemocap_data.pkl", content)


def _dialogues():
    """Twenty dialogues of twelve utterances, six by each of a session's two speakers."""
    dialogues = [f"Ses0{s}{wearer}_impro0{n}" for s in range(1, 6) for wearer in "FM" for n in (1, 2)]
    return {name: [f"{name}_{sex}{turn:03d}" for sex in "FM" for turn in range(6)] for name in dialogues}


def iemocap_dialogue_rnn(folder):
    rng, ids = np.random.default_rng(0), _dialogues()
    labels = {dialogue: list(range(6)) * 2 for dialogue in ids}
    speakers = {dialogue: [name[-4] for name in names] for dialogue, names in ids.items()}
    features = [{d: [_frames(rng, y, m, 1)[0] for y in labels[d]] for d in ids} for m in WIDTHS]
    sentences = {dialogue: ["café"] * 12 for dialogue in ids}
    content = [ids, speakers, labels, *features, sentences, set(list(ids)[:16]), set(list(ids)[16:])]
    return write_pickle(folder / "IEMOCAP_features.pkl", content, protocol=2)


def iemocap_mmin(folder):
    rng, root = np.random.default_rng(0), folder / "IEMOCAP_features_2021"
    ids = np.array([name for names in _dialogues().values() for name in names])
    labels = np.arange(len(ids)) % 4
    for modality, name in zip(WIDTHS, ("L/bert_large.h5", "A/comparE.h5", "V/denseface.h5"), strict=True):
        (root / name).parent.mkdir(parents=True)
        with h5py.File(root / name, "w") as file:
            for utterance, label in zip(ids, labels, strict=True):
                file[utterance] = _frames(rng, label, modality, rng.integers(1, 6))
    (root / "target/1").mkdir(parents=True)
    for fold, rows in zip(("trn", "val", "tst"), np.split(np.arange(len(ids)), [192, 216]), strict=True):
        np.save(root / f"target/1/{fold}_label.npy", np.eye(4)[labels[rows]])
        np.save(root / f"target/1/{fold}_int2name.npy", ids[rows, None].astype("S"))
    return folder


def activities(folder, segments=2):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    activity, subject, _ = np.indices((19, 8, segments)).reshape(3, -1)
    with h5py.File(folder / "activities.h5", "w") as file:
        file["activity"], file["subject"] = (activity + 1).astype(np.int8), (subject + 1).astype(np.int8)
        for sensor in ("torso", "right_arm", "left_arm", "right_leg", "left_leg"):
            signals = rng.normal(size=(19, 9, 1))[activity] + rng.normal(size=(len(activity), 9, 50))
            file[sensor] = signals.astype(np.float32)
    return folder


def thyroid(folder, n_rows=400):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    diagnosis = rng.choice([1, 2, 3], n_rows, p=[0.15, 0.15, 0.7])
    tests = rng.normal(0.1 * diagnosis[:, None], 0.02, (n_rows, 5))
    rows = np.column_stack([rng.random(n_rows), rng.random((n_rows, 15)) < 0.2, tests, diagnosis])
    rows[-5:] = rows[:5]
    header = ",".join([*THYROID_HISTORY, "TSH", "T3", "TT4", "T4U", "FTI", "diagnosis"])
    np.savetxt(folder / "thyroid.csv", rows, "%.4g", ",", header=header, comments="")
    return folder
