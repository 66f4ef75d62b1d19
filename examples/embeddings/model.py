"""A small sentence model, all-MiniLM-L6-v2 (Apache-2.0), which is fetched from the Hugging Face hub once."""

import os

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

NAME = "Xenova/all-MiniLM-L6-v2"


class Model:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_pretrained(NAME)
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=256), Padding()
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))  # The worker's share of the cores.
        self.session = onnxruntime.InferenceSession(hf_hub_download(NAME, "onnx/model.onnx"), options)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each text: the direction of its tokens' sum."""
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = self.session.run(None, inputs)[0].sum(axis=1, where=mask[..., None] > 0)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))
