"""Read digits from PNG files. They are scikit-learn's (Alpaydin and Kaynak, UCI, CC BY 4.0).

python -m examples.images
"""

from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

import routecert


def main(folder: str = "runs/images", n_images: int = 1797) -> routecert.Run:
    digits, paths = load_digits(), []
    (scans := Path(f"{folder}-png")).mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(digits.images[:n_images]):
        Image.fromarray((15 * pixels).astype("uint8")).save(path := scans / f"{number}.png")
        paths.append(str(path))
    sources = [{"name": "scan", "kind": "image"}]
    run = routecert.fit({"scan": paths}, digits.target[:n_images], sources, run_dir=folder)
    print(run.predict({"scan": paths[:5]})[["status", "prediction", "confidence"]])
    return run


if __name__ == "__main__":
    main()
