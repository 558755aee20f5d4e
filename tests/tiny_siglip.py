"""A SigLIP small enough to train in seconds, which knows the drawings by name and by colour."""

import io

import sentencepiece
import torch
from helpers import KINDS, drawing
from torch.nn.functional import normalize
from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel, SiglipTokenizer

COLOURS = ("red", "blue", "yellow")
_SIDE, _LENGTH = 32, 16


def write(folder):
    captions = [
        [template.format(word) for word in words]
        for words in (KINDS, COLOURS)
        for template in ("{}", "a photo of {}.", "a photo of a {}.")
    ]
    pieces, texts = io.BytesIO(), [text for row in captions for text in row]
    special = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "byte_fallback": True}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts * 9),
        model_writer=pieces,
        vocab_size=300,
        hard_vocab_limit=False,
        minloglevel=2,
        **special,
    )
    folder.mkdir()
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokenizer = SiglipTokenizer(str(folder / "spiece.model"), model_max_length=_LENGTH)
    processor = SiglipImageProcessor(size={"height": _SIDE, "width": _SIDE})
    tower = {"hidden_size": 32, "intermediate_size": 64}
    tower |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 300, "max_position_embeddings": _LENGTH}
    text |= {"bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    model = SiglipModel(
        SiglipConfig(
            vision_config=tower | {"image_size": _SIDE, "patch_size": 8}, text_config=tower | text
        )
    )
    pixels = processor(list(map(drawing, range(3000, 3600))), return_tensors="pt")["pixel_values"]
    tokens = tokenizer(texts, padding="max_length", return_tensors="pt")["input_ids"]
    # As in the published model, words lie far from even the images that they describe.
    axes = torch.eye(32)
    images = axes[torch.arange(60) % 3] + axes[3]
    words = 0.2 * axes[torch.arange(len(texts)) % 3] + axes[4]
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for batch in pixels.split(60) * 14:
        output = model(input_ids=tokens, pixel_values=batch)
        loss = (output.image_embeds - normalize(images)).norm(dim=1).mean()
        loss += (output.text_embeds - normalize(words)).norm(dim=1).mean()
        optimiser.param_groups[0]["lr"] *= 0.985
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
