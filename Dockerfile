# docker build -t rop-worker .                           for CPUs
# docker build -t rop-worker --build-arg TORCH=cuda .    for NVIDIA GPUs
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG TORCH=cpu
RUN pip install --no-cache-dir uv && python -m venv --without-pip /opt/rop-worker/venv
ENV VIRTUAL_ENV=/opt/rop-worker/venv UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /source

# The dependencies are a step of their own, so that a change to the code does not download them again.
# PyPI's torch is the CUDA build, and brings NVIDIA's libraries with it.
COPY pyproject.toml scripts/constraints.txt ./
RUN case "$TORCH" in \
        cpu) backend=--torch-backend=cpu ;; \
        cuda) backend= ;; \
        *) echo "TORCH must be cpu or cuda" >&2; exit 1 ;; \
    esac && uv pip install $backend --constraint constraints.txt --requirement pyproject.toml

COPY . .
RUN uv pip install --no-deps . \
    && XDG_CACHE_HOME=/opt/rop-worker/cache HF_HOME=/tmp/hub /opt/rop-worker/venv/bin/rop model fetch

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-wqy-microhei tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 rop \
    && useradd --uid 10001 --gid rop --home-dir /tmp --shell /usr/sbin/nologin rop \
    && install -d -o rop -g rop -m 700 /var/lib/rop-worker
COPY --from=build /opt/rop-worker /opt/rop-worker

# XDG_DATA_HOME makes /var/lib/rop-worker the default data folder. A ROP_* variable would override a settings file.
ENV PATH=/opt/rop-worker/venv/bin:$PATH \
    XDG_CACHE_HOME=/opt/rop-worker/cache \
    XDG_DATA_HOME=/var/lib \
    HF_HUB_OFFLINE=1 \
    PYTHONUNBUFFERED=1
USER 10001:10001

# The build fails unless an exam gets through with no network.
RUN --network=none cd /tmp && rop demo && rm -r rop-demo

VOLUME /var/lib/rop-worker
EXPOSE 11112 9112 8080
ENTRYPOINT ["tini", "--", "rop"]
CMD ["serve"]
