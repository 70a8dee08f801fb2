"""Teacher forcing for T5 models in int8, through CTranslate2: the fast path on a CPU."""

import contextlib
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from scipy.special import log_softmax

from bcare import paths
from bcare.inference.backends.checkpoints import Checkpoint

# Large enough that the decoder's weights are read once for many prompts.
BATCH = 16


class Int8Network:
    """A model converted once into the work folder, and run with one batch per thread."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: Any, threads: int) -> None:
        folder = paths.work() / "int8" / checkpoint.version
        if not folder.is_dir():
            _convert(checkpoint, folder)
        self._tokens, self._threads = tokenizer.convert_ids_to_tokens, threads
        self._model = ctranslate2.Translator(
            str(folder), compute_type="int8", inter_threads=threads, intra_threads=1
        )

    def batch_size(self, tokens: int) -> int:
        """How many requests to hand over at once: enough to keep every thread busy."""
        return BATCH * (2 * self._threads - 1)

    def score(
        self, contexts: list[list[int]], shared: list[int], options: list[list[int]]
    ) -> list[list[float]]:
        """Each option's summed log-probabilities. An encoder cannot reuse `shared`."""
        sources = [self._tokens(each) for each in contexts]
        limits = {"max_batch_size": BATCH, "max_input_length": 0}
        if all(len(option) == 1 for option in options):
            # One decoder step rates every option, so the encoder runs once.
            results = self._model.translate_batch(
                sources, beam_size=1, min_decoding_length=0, max_decoding_length=1,
                return_logits_vocab=True, **limits,
            )  # fmt: skip
            logits = np.array([np.asarray(result.logits[0][0]) for result in results], dtype=float)
            return list(log_softmax(logits, axis=1)[:, [ids[0] for ids in options]].tolist())
        columns = []
        for option in options:
            results = self._model.score_batch(
                sources, [self._tokens(option)] * len(sources), **limits
            )
            columns.append([sum(result.log_probs[: len(option)]) for result in results])
        return [list(row) for row in zip(*columns, strict=True)]


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    with paths.draft_folder(folder.parent) as draft:
        converter = ctranslate2.converters.TransformersConverter(
            checkpoint.name, revision=checkpoint.revision
        )
        converter.convert(str(draft), quantization="int8", force=True)
        with contextlib.suppress(OSError):  # another process finished first
            draft.rename(folder)
