"""Made-up data with numbers as labels, models as sources, and texts, whose new cases never run out."""

import numpy as np
import pandas

HOUSE_SOURCES = [
    {"name": "advert", "columns": ["area", "town"], "mandatory": True},
    {"name": "survey", "columns": ["state"], "cost": 4},
]
MODELS = [
    {"name": "small", "answer": "small_answer", "confidence": "small_conf", "cost": 0.00002},
    {"name": "large", "answer": "large_answer", "confidence": "large_conf", "cost": "large_usd"},
]
_PRAISE, _BLAME = "lovely soft perfect flattering great comfy", "scratchy tight awful flimsy returned cheap"
_FILLER = "the a dress this is and it was very fabric size colour fit wear top so but I for with"


def houses(n: int, seed: int = 0) -> pandas.DataFrame:
    """The state of repair matters in the old town alone."""
    random = np.random.default_rng(seed)
    area, state, is_old = (
        random.uniform(40, 200, n).round(1),
        random.normal(size=n).round(3),
        random.random(n) < 0.4,
    )
    price = 2000 * area * np.exp(0.4 * state * is_old + random.normal(0, 0.08, n))
    return pandas.DataFrame(
        {"area": area, "town": np.where(is_old, "old", "new"), "state": state, "price": price.round()}
    )


def model_log(n: int, seed: int = 0, n_answers: int = 4) -> pandas.DataFrame:
    """Hard questions cost more. One confidence is a log-probability, and the other a percentage."""
    random = np.random.default_rng(seed)
    hardness, label = random.random(n), random.integers(n_answers, size=n)
    frame = {"label": np.char.add("a", label.astype(str))}
    for name, skill in (("small", 0.7), ("large", 1.15)):
        margin = skill - hardness + random.normal(0, 0.08, n)
        said = np.where(margin > 0, label, (label + random.integers(1, n_answers, size=n)) % n_answers)
        sure = 1 / (1 + np.exp(-6 * (margin + random.normal(0, 0.12, n))))
        frame[f"{name}_answer"], frame[f"{name}_ok"] = np.char.add("a", said.astype(str)), margin > 0
        frame[f"{name}_conf"] = (np.log(sure) if name == "small" else 100 * sure).round(5)
    return pandas.DataFrame(
        frame | {"large_usd": (0.0001 + 0.0008 * hardness * random.uniform(0.5, 1.5, n)).round(9)}
    )


def reviews(n: int, seed: int = 0) -> pandas.DataFrame:
    """Each review holds one word that no other has."""
    random = np.random.default_rng(seed)
    likes = random.random(n) < 0.55

    def text(liked: bool, n_telling: int, n_filler: int) -> str:
        telling = [
            random.choice((_PRAISE if liked != (random.random() < 0.1) else _BLAME).split())
            for _ in range(n_telling)
        ]
        return " ".join(random.permutation([*telling, *random.choice(_FILLER.split(), n_filler)]))

    titles = [text(liked, random.integers(3), 4) for liked in likes]
    bodies = [f"{text(liked, 5, 12)} Zq{seed}x{row}name" for row, liked in enumerate(likes)]
    return pandas.DataFrame({"title": titles, "review": bodies, "likes": likes})
