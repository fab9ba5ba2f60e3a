# docker build --file k8s/Dockerfile --tag REGISTRY/histotailor:TAG .
# torch's wheels bring CUDA with them, so the node needs only NVIDIA's driver and device plugin.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 DVC_NO_ANALYTICS=1
RUN python3 -m venv /opt/venv

# The large layer comes first, so that a change to the code does not rebuild it.
COPY constraints.txt /opt/source/
RUN pip install --constraint /opt/source/constraints.txt torch torchvision

COPY pyproject.toml README.md LICENSE /opt/source/
COPY src /opt/source/src
RUN pip install --constraint /opt/source/constraints.txt "/opt/source[s3,transformers]"

USER 10001:10001
CMD ["histotailor", "--help"]
