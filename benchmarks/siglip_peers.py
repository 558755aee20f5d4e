"""transformers scripts, as whole commands: python -m benchmarks.siglip_peers NAME ARGUMENTS"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

MODEL = "google/siglip-base-patch16-224"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(kind):
    """Only the part that is needed, and without asking the hub for a newer one."""
    try:
        return kind.from_pretrained(MODEL, local_files_only=True)
    except OSError:
        return kind.from_pretrained(MODEL)


def image_tower():
    tower = load(transformers.SiglipVisionModel)
    tower.register_forward_hook(lambda _, inputs, output: output.pooler_output)
    return tower


@torch.inference_mode()
def embed_texts(texts):
    tokens = load(transformers.SiglipTokenizer)(texts, padding="max_length", return_tensors="pt")
    return load(transformers.SiglipTextModel)(tokens["input_ids"]).pooler_output.numpy()


@torch.inference_mode()
def embed_images(files):
    processor, tower = load(transformers.SiglipImageProcessor), image_tower()
    batches = (list(map(Image.open, files[at : at + 4])) for at in range(0, len(files), 4))
    outputs = [tower(**processor(batch, return_tensors="pt")) for batch in batches]
    return torch.cat(outputs).numpy()


def query(vectors, text):
    print(*np.argsort(-np.load(vectors) @ embed_texts([text])[0])[:10])


def towers(out, texts, *files):
    np.savez(out, texts=embed_texts(json.loads(texts)), images=embed_images(files))


def loop(folder, out):
    np.save(out, embed_images(sorted(Path(folder).glob("*/*"))))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
