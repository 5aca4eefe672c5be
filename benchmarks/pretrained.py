"""Vectors from pretrained models, which are fetched by name from the model hub."""

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
DINO = "facebook/dinov2-small"

_TOKENS, _BATCH, _PICTURE_SIDE = 32, 128, 56


def embed_texts(model_name, texts):
    """Unit vectors: the mean over each text's first tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(model_name)
    tokenise = AutoTokenizer.from_pretrained(model_name)
    prefix = "query: " if model_name == E5 else ""  # E5 was trained with one.
    vectors = []
    for start in range(0, len(texts), _BATCH):
        batch = [prefix + text for text in texts[start : start + _BATCH]]
        tokens = tokenise(
            batch, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            states = model(**tokens).last_hidden_state
        vectors.append((states * tokens["attention_mask"][..., None]).sum(1).numpy())
    stacked = np.vstack(vectors)
    return stacked / np.linalg.norm(stacked, axis=1, keepdims=True)


def embed_pictures(pixels):
    """DINOv2's summary of (n, 784) grey pictures."""
    import torch
    from transformers import AutoModel

    model, vectors = AutoModel.from_pretrained(DINO), []
    for batch in torch.tensor(pixels, dtype=torch.float32).reshape(-1, 1, 28, 28).split(_BATCH):
        enlarged = torch.nn.functional.interpolate(batch / 255, _PICTURE_SIDE, mode="bilinear")
        with torch.inference_mode():
            vectors.append(model((enlarged.expand(-1, 3, -1, -1) - 0.45) / 0.225).pooler_output)
    return torch.cat(vectors).numpy()
