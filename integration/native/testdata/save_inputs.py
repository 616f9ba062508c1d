"""Saves the image in a .npy file again, in the other ways that people do."""

import json
import sys
from pathlib import Path

import numpy as np

image, folder = np.load(sys.argv[1]), Path(sys.argv[2])
np.savez(folder / "positional.npz", image)
np.savez(folder / "named.npz", labels=np.array(["seven"]), image=image)
np.savez_compressed(folder / "compressed.npz", image=np.asfortranarray(image.astype(">f8")))
(folder / "list.json").write_text(json.dumps(image.tolist()))
(folder / "object.json").write_text(
    json.dumps({"image": image.tolist()}, indent=2), encoding="utf-16"
)
