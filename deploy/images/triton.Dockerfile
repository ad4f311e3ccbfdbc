# docker build -f deploy/images/triton.Dockerfile -t tocsin-triton:0.1.0 .
# The base image has CUDA 13, as the torch of install.sh does. Change them together.
FROM nvcr.io/nvidia/tritonserver:26.12-py3
# With gpu, the image and note models do not load without one. Pass auto for a machine that has none.
ARG DEVICE=gpu
# torch.compile needs a C compiler and Python's headers.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/tocsin tocsin
RUN --mount=target=/source cd /source \
    && UV_NO_CACHE=1 HF_HOME=/tmp/hub sh deploy/images/install.sh triton /opt/tocsin "$DEVICE" && rm -rf /tmp/hub
# Triton's embedded Python takes the environment of the first python3 on PATH.
ENV PATH=/opt/tocsin/bin:$PATH HF_HUB_OFFLINE=1
USER 10001
WORKDIR /var/lib/tocsin
EXPOSE 8000 8001 8002
# One model that cannot load must not take the others with it.
ENTRYPOINT ["tritonserver", "--model-repository=/opt/tocsin/repository", "--exit-on-error=false", \
    "--strict-readiness=false"]
