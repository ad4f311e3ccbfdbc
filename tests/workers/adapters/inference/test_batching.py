"""Dynamic batching and priorities, on the real Triton."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient import grpc

from tests.support.commands import wait_until
from tests.support.images import load_chest_pixels
from tocsin.adapters.inference.base import ModelCallFailed
from tocsin.adapters.inference.imaging import create_image_client
from tocsin.adapters.inference.triton import TritonInference
from tocsin.config.settings import TritonSettings
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.preprocessing import prepare_image
from tocsin_schemas.tensors import IMAGING, MAX_REQUEST_ROWS, PHRASE_BYTES, RequestPriority, pack_rows


@pytest.fixture
def connect(triton):
    return lambda: TritonInference(TritonSettings(url=triton.url, timeout_s=300))


def count_batches(triton):
    """Return the number of executions of each batch size, from Triton's statistics."""
    (statistics,) = grpc.InferenceServerClient(triton.url).get_inference_statistics(IMAGING.name).model_stats
    return {batch.batch_size: batch.compute_infer.count for batch in statistics.batch_stats}


def test_the_images_of_several_workers_share_a_batch_and_keep_their_own_results(triton, connect):
    clients = [create_image_client(connect()) for _ in range(6)]
    (space,) = {client.embed_prompts({}).space for client in clients}
    images = [prepare_image(load_chest_pixels()[:, 5 * index :], space.geometry) for index in range(len(clients))]
    expected = clients[0].embed_images(images, space)
    # Triton updates its statistics after it has sent the responses, and before it runs the next batch.
    clients[0].embed_prompts({})
    before = count_batches(triton)
    with ThreadPoolExecutor(len(clients)) as pool:
        results = list(pool.map(lambda client, image: client.embed_images([image], space)[0], clients, images))
    clients[0].embed_prompts({})
    assert any(size > 1 and count > before.get(size, 0) for size, count in count_batches(triton).items())
    for result, expected_result in zip(results, expected, strict=True):
        assert np.array_equal(result.embedding.vectors, expected_result.embedding.vectors)


def test_a_phrase_and_a_stat_image_overtake_a_backlog_and_a_failing_request_fails_alone(connect):
    server, finished = connect(), []
    space = create_image_client(server).embed_prompts({}).space
    image = prepare_image(load_chest_pixels(), space.geometry)

    def send_images(name, image_count, priority):
        create_image_client(server, IMAGING, priority).embed_images([image] * image_count, space)
        finished.append(name)

    def send_phrase():
        create_image_client(server).embed_prompts({"a": Prompts.from_phrases("effusion")})
        finished.append("phrase")

    with ThreadPoolExecutor(8) as pool:
        backlog = [
            pool.submit(send_images, "backlog", MAX_REQUEST_ROWS // 2 + 1, RequestPriority.BACKGROUND) for _ in range(4)
        ]
        wait_until(lambda: finished)
        invalid_utf8 = {"phrase": pack_rows([b"\xff"], PHRASE_BYTES)}
        failing = pool.submit(server.infer, IMAGING, invalid_utf8, 0, RequestPriority.URGENT)
        for future in (pool.submit(send_phrase), pool.submit(send_images, "stat", 1, RequestPriority.URGENT), *backlog):
            future.result()
    assert isinstance(failing.exception(), ModelCallFailed)
    assert finished[-1] == "backlog" and len(finished) == 6
