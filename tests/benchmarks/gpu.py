"""Throughput of BioViL-T through Triton on a GPU. Without a GPU, the rows are reported as unmeasured."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import torch

from deploy.local.service import find_free_port
from deploy.local.stack import Stack
from deploy.local.triton import Triton
from tests.benchmarks.films import FINDINGS, get_full_size_path, measure_scoring
from tests.benchmarks.peers.biovil import BioVilBaseline
from tests.benchmarks.rows import Row, compare_throughput, measure_duration_s, measure_interleaved
from tocsin.adapters.dicom.decoder_pool import read_image
from tocsin.adapters.inference.factory import create_inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.config.settings import Settings
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.preprocessing import PreparedImage
from tocsin_schemas.tensors import GPU_BATCH_ROWS, IMAGING

_END_TO_END_ROW, _NETWORK_ROW = "DICOM to 14 scores through Triton on a GPU", "network alone through Triton on a GPU"
_WORKER_COUNT, _IMAGE_COUNT = 8, 12_800


def _build_settings(url: str) -> Settings:
    return Settings.model_validate({"triton": {"url": url}})


@cache
def _connect_client(url: str) -> tuple[ImageClient, EmbeddingSpace, PreparedImage]:
    client = create_image_client(create_inference(settings := _build_settings(url)))
    space = FindingScorer(client, FINDINGS).prompts.space
    prepared = read_image(get_full_size_path("UNCR"), settings.limits, space.geometry).prepared
    assert prepared
    return client, space, prepared


def _send_batches(url: str, batch_size: int, call_count: int) -> None:
    client, space, prepared = _connect_client(url)
    for _ in range(call_count):
        client.embed_images([prepared] * batch_size, space)


def _measure_network(url: str, baseline: BioVilBaseline, workers: ProcessPoolExecutor, batch_size: int) -> Row:
    """The baseline's inputs are already on the GPU, and it returns no patches. Tocsin also runs the input check."""
    network, call_count = baseline.compile_network(), _IMAGE_COUNT // batch_size // _WORKER_COUNT
    pixels = torch.rand(batch_size, 3, 448, 448).cuda().half().contiguous(memory_format=torch.channels_last)

    def run_served() -> None:
        for future in [workers.submit(_send_batches, url, batch_size, call_count) for _ in range(_WORKER_COUNT)]:
            future.result()

    @torch.inference_mode()
    def run_in_process() -> None:
        torch.cat([network(pixels).projected_global_embedding for _ in range(call_count * _WORKER_COUNT)]).cpu()

    run_served()
    run_in_process()
    throughput, baseline_throughput = measure_interleaved(
        3,
        lambda: _IMAGE_COUNT / measure_duration_s(run_served),
        lambda: _IMAGE_COUNT / measure_duration_s(run_in_process),
    )
    return compare_throughput(
        f"{_NETWORK_ROW}, batches of {batch_size}, films/s, against torch.compile", throughput, baseline_throughput, 0.8
    )


def run_benchmark(stack: Stack) -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield from (Row(_END_TO_END_ROW, None, target=10), Row(_NETWORK_ROW, None, target=0.8))
        return
    directory = stack.root_directory / "gpu"
    baseline, triton = BioVilBaseline(directory / "biovil", len(FINDINGS)), Triton(directory, find_free_port())
    triton.sources, triton.only_model = ModelSources(imaging=str(directory / "biovil"), device="gpu"), IMAGING.name
    try:
        triton.start()
        triton.wait_until_ready()
        yield from measure_scoring(_END_TO_END_ROW, _build_settings(triton.url), baseline, (16, 160), 10)
        with ProcessPoolExecutor(_WORKER_COUNT, multiprocessing.get_context("spawn")) as workers:
            yield _measure_network(triton.url, baseline, workers, GPU_BATCH_ROWS)
    finally:
        triton.stop()
