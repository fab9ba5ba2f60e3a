# docker build --file k8s/Dockerfile --tag REGISTRY/histotailor:TAG .
# torch's wheels bring CUDA with them, so the node needs only NVIDIA's driver and device plugin.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 DVC_NO_ANALYTICS=1
RUN python3 -m venv /opt/venv

# The large layer comes first, so that a change to the code does not rebuild it.
COPY constraints.txt /opt/source/
RUN pip install --constraint /opt/source/constraints.txt torch torchvision

# In a study this is a wheel, and in histotailor's own repository the source. .dockerignore keeps out the rest.
COPY . /opt/source
RUN cd /opt/source && pip install --constraint constraints.txt "$(ls ./histotailor-*.whl 2>/dev/null || echo .)[s3]"

USER 10001:10001
CMD ["histotailor", "--help"]
