"""Tell a humming machine from a rattling one, with a second microphone for doubtful cases.

python -m examples.clips
"""

from pathlib import Path

import numpy as np
import soundfile

import routecert

RATE, N_MACHINES = 8000, 600


def main(folder: str = "runs/clips") -> routecert.Run:
    random, time = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    rattles, cases = random.random(N_MACHINES) < 0.5, {"far": [], "near": []}
    (clips := Path(f"{folder}-wav")).mkdir(parents=True, exist_ok=True)
    for machine, is_rattling in enumerate(rattles):
        rattle = is_rattling * random.uniform(0.01, 0.1) * np.sin(2 * np.pi * 1500 * time)
        for microphone, noise in (("far", 0.2), ("near", 0.01)):
            wave = 0.2 * np.sin(2 * np.pi * 100 * time) + rattle + random.normal(0, noise, len(time))
            soundfile.write(path := clips / f"{microphone}-{machine}.wav", wave, RATE)
            cases[microphone].append(str(path))
    sources = [
        {"name": "far", "kind": "audio", "mandatory": True},
        {"name": "near", "kind": "audio", "cost": 4},
    ]
    run = routecert.fit(cases, rattles, sources, run_dir=folder)
    print(run.predict({"far": cases["far"][:5]})[["status", "prediction", "acquire"]])
    return run


if __name__ == "__main__":
    main()
