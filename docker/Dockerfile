# Build from the repository's root: docker build -f docker/Dockerfile --target cpu -t ekphra:0.1.0-cpu .

FROM python:3.11-slim AS base
ENV PATH=/opt/ekphra/venv/bin:$PATH VIRTUAL_ENV=/opt/ekphra/venv
ENV EKPHRA_CACHE=/opt/ekphra/cache HF_HOME=/opt/ekphra/hub
COPY docker/models /opt/ekphra/models

# The base install, which has no torch, with the small extras.
FROM base AS light
WORKDIR /opt/ekphra/source
COPY constraints.txt ./
RUN pip install --quiet --no-cache-dir -c constraints.txt uv && python -m venv --without-pip /opt/ekphra/venv
COPY pyproject.toml README.md LICENSE ./
COPY shared shared
COPY services services
COPY training training
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN uv pip install -c constraints.txt ".[s3,search]"

FROM light AS light-ray
RUN uv pip install -c constraints.txt ".[ray]"

FROM light AS prepared
WORKDIR /opt/ekphra/models
# Built-in names, hub ids, or folders in docker/models, with spaces between them.
ARG MODELS=default
# hadolint ignore=SC2086
RUN mkdir -p "$HF_HOME" && ekphra prepare --device cpu $MODELS layout

FROM prepared AS whole
WORKDIR /opt/ekphra/source
RUN uv pip install -c constraints.txt ".[all]"
WORKDIR /opt/ekphra/models
ARG MODELS=default
# hadolint ignore=SC2086
RUN ekphra prepare --device cpu-fp32 $MODELS

FROM whole AS whole-yolo
WORKDIR /opt/ekphra/source
RUN uv pip install -c constraints.txt ".[yolo]"
WORKDIR /opt/ekphra/models
ARG MODELS=default
# A weights file in docker/models.
ARG YOLO=
# hadolint ignore=SC2086
RUN ekphra prepare --device cpu --detector "$YOLO" $MODELS

# With its 8-bit graphs, a CPU doesn't need the encoder's own weights, which stay behind in cache/downloads.
FROM base AS runtime
COPY --from=prepared /opt/ekphra/cache/graphs /opt/ekphra/cache/graphs
COPY --from=prepared /opt/ekphra/hub /opt/ekphra/hub
ENV HOME=/opt/ekphra/home USER=ekphra XDG_CACHE_HOME=/tmp HF_HUB_OFFLINE=1
# With that file and these variables, Ray contacts nothing outside its cluster.
RUN mkdir -p "$HOME" && echo '{}' > "$HOME/ray_bootstrap_config.yaml"
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
WORKDIR /opt/ekphra/models
USER 10001:10001
EXPOSE 50051 8080
ENTRYPOINT ["ekphra"]
CMD ["serve", "--host", "0.0.0.0"]

# ultralytics is under the AGPL, so no other image has it.
FROM runtime AS yolo
COPY --from=whole-yolo /opt/ekphra/hub /opt/ekphra/hub
COPY --from=whole-yolo /opt/ekphra/cache /opt/ekphra/cache
COPY --from=whole-yolo /opt/ekphra/venv /opt/ekphra/venv
ENV YOLO_CONFIG_DIR=/tmp

# torch's wheels bring CUDA's libraries, so the host needs only a driver. This image also trains.
FROM runtime AS cuda
COPY --from=whole /opt/ekphra/hub /opt/ekphra/hub
COPY --from=whole /opt/ekphra/cache/downloads /opt/ekphra/cache/downloads
COPY --from=whole /opt/ekphra/venv /opt/ekphra/venv
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS ray
COPY --from=light-ray /opt/ekphra/venv /opt/ekphra/venv
ENV EKPHRA_DEVICE=cpu

FROM runtime AS cpu
COPY --from=light /opt/ekphra/venv /opt/ekphra/venv
ENV EKPHRA_DEVICE=cpu
