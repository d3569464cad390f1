# Build from the repository's root: docker build -f docker/Dockerfile --target cpu -t ekphra:0.1.0-cpu .

FROM python:3.11-slim AS base
ENV PATH=/opt/ekphra/venv/bin:$PATH VIRTUAL_ENV=/opt/ekphra/venv
ENV EKPHRA_CACHE=/opt/ekphra/cache HF_HOME=/opt/ekphra/hub
COPY docker/models /opt/ekphra/models

FROM base AS source
WORKDIR /opt/ekphra/source
COPY constraints.txt ./
RUN pip install --quiet -c constraints.txt uv && python -m venv --without-pip /opt/ekphra/venv
COPY pyproject.toml README.md LICENSE docker/export-only.txt ./
COPY shared shared
COPY services services
COPY training training
ARG UV_COMPILE_BYTECODE=1

FROM source AS whole
RUN uv pip install -c constraints.txt ".[all]"
WORKDIR /opt/ekphra/models
# Built-in names, hub ids, or folders in docker/models.
ARG MODELS=default
RUN ekphra prepare $MODELS layout

# With the graphs exported, a CPU needs neither torch nor the encoder's own weights.
FROM source AS slim
RUN uv pip install -c constraints.txt --excludes export-only.txt .

FROM slim AS slim-ray
RUN uv pip install -c constraints.txt --excludes export-only.txt ".[ray]"

FROM whole AS whole-yolo
WORKDIR /opt/ekphra/source
RUN uv pip install -c constraints.txt ".[yolo]"
WORKDIR /opt/ekphra/models
# A weights file in docker/models.
ARG YOLO=
RUN ekphra prepare --detector "$YOLO" $MODELS

FROM base AS runtime
COPY --from=whole /opt/ekphra/cache /opt/ekphra/cache
ENV HOME=/opt/ekphra/home USER=ekphra XDG_CACHE_HOME=/tmp HF_HUB_OFFLINE=1
# With that file and these variables, Ray contacts nothing outside its cluster.
RUN mkdir -p $HOME && echo '{}' > $HOME/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
WORKDIR /opt/ekphra/models
USER 10001:10001
EXPOSE 50051 8080
ENTRYPOINT ["ekphra"]
CMD ["serve", "--host", "0.0.0.0"]

# ultralytics is under the AGPL, so no other image has it.
FROM runtime AS yolo
COPY --from=whole /opt/ekphra/hub /opt/ekphra/hub
COPY --from=whole-yolo /opt/ekphra/cache /opt/ekphra/cache
COPY --from=whole-yolo /opt/ekphra/venv /opt/ekphra/venv
ENV YOLO_CONFIG_DIR=/tmp

# torch's wheels bring CUDA's libraries, so the host needs only a driver. This image also trains.
FROM runtime AS cuda
COPY --from=whole /opt/ekphra/hub /opt/ekphra/hub
COPY --from=whole /opt/ekphra/venv /opt/ekphra/venv
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS ray
COPY --from=slim-ray /opt/ekphra/venv /opt/ekphra/venv
ENV EKPHRA_DEVICE=cpu

FROM runtime AS cpu
COPY --from=slim /opt/ekphra/venv /opt/ekphra/venv
ENV EKPHRA_DEVICE=cpu
