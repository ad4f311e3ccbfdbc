"""Reads chest X-ray files in batches, with a progress bar, for `tocsin score` and `tocsin ground`."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path

from tocsin.adapters.dicom.decoder_pool import DecoderPool
from tocsin.adapters.inference.base import ModelUnavailable
from tocsin.adapters.inference.factory import create_inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.cli.output import STDERR, track_progress
from tocsin.config.settings import Settings
from tocsin.domain.policy.rules import Finding
from tocsin.tools.image_scoring import ImageFile, embed_images
from tocsin_models.imaging.onnx.cache import select_fast_start

_IMAGE_BATCH_SIZE = 16
_MAX_FAST_START_FILES = 100
"""For more, half precision or a GPU can save more time than importing torch takes."""


class ImageFileReader:
    def __init__(self, rules: Mapping[str, Finding], settings: Settings, file_count: int) -> None:
        self._rules, self._client = rules, create_image_client(create_inference(settings))
        self._decoders = DecoderPool(settings.limits, min(settings.images.decoders, max(file_count, 1)))
        self._decoders.start()

    def read_files(self, files: Sequence[Path]) -> Iterator[ImageFile]:
        """Yield one result for each file, in order. A decoding or model failure is returned as its `reason`."""
        try:
            scorer = FindingScorer(self._client, self._rules)
        except ModelUnavailable as error:
            yield from (ImageFile(path, str(error)) for path in files)
            return
        for message in scorer.describe_refusals():
            STDERR.print(message)
        batches = list(batched(files, _IMAGE_BATCH_SIZE))
        decode_batch = partial(self._decoders.read_images, geometry=scorer.prompts.space.geometry)
        with ThreadPoolExecutor(1) as executor:
            # Prefetch: decode the next batch during inference on the current one.
            futures = [executor.submit(decode_batch, batch) for batch in batches[:1]]
            for index in track_progress(range(len(batches)), "Scoring"):
                futures += [executor.submit(decode_batch, batch) for batch in batches[index + 1 : index + 2]]
                yield from embed_images(batches[index], futures.pop(0).result(), self._client, scorer)

    def close(self) -> None:
        self._decoders.close()


def read_image_files(files: Sequence[Path], rules: Mapping[str, Finding], settings: Settings) -> Iterator[ImageFile]:
    if not settings.triton.url and len(files) <= _MAX_FAST_START_FILES:
        settings = settings.model_copy(update={"models": select_fast_start(settings.models)})
    # The imported modules need no collection, during the run or at exit.
    gc.freeze()
    with closing(ImageFileReader(rules, settings, len(files))) as reader:
        yield from reader.read_files(files)
