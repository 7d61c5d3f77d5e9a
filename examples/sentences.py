"""Made-up reviews for the examples. A title is often vague, and a review may turn at its "but"."""

import calendar

import numpy as np
import pandas

THINGS = ["kettle", "lamp", "coat", "tent", "radio", "chair", "blender", "backpack"]
WORDS = {
    "positive": ["excellent", "sturdy", "delightful", "reliable", "lovely", "superb", "handy", "elegant"],
    "negative": ["flimsy", "dreadful", "useless", "noisy", "ugly", "disappointing", "faulty", "awkward"],
}
FORMS = [
    "The {thing} that I bought in {month} is {own} and really {own2}.",
    "I thought in {month} that the {thing} was {other}, but it is {own}.",
    "This {thing} is not {other} at all, as I found in {month}.",
    "Since {month} my {thing} has been {own}, though my sister calls hers {other}.",
]
MONTHS = calendar.month_name[1:]


def reviews(n: int, seed: int = 0) -> pandas.DataFrame:
    random, rows = np.random.default_rng(seed), []
    for _ in range(n):
        label, opposite = random.permutation(list(WORDS))
        (own, own2), thing = random.choice(WORDS[label], 2, replace=False), random.choice(THINGS)
        words = {"own": own, "own2": own2, "other": random.choice(WORDS[opposite]), "thing": thing}
        review = random.choice(FORMS).format(**words, month=random.choice(MONTHS))
        title = f"{own2 if random.random() < 0.6 else 'my new'} {thing}"
        rows.append({"title": title, "review": review, "label": str(label)})
    return pandas.DataFrame(rows).drop_duplicates("review", ignore_index=True)
