# In a clone of acp-harness:
#   docker build -f examples/container/Dockerfile -t acp-batch .
#   mkdir -p logs
#   docker run --rm -i --init --user "$(id -u):$(id -g)" -e ANTHROPIC_API_KEY \
#     -v /path/to/project:/workspace -v "$PWD/logs:/logs" acp-batch < examples/container/tasks.jsonl
#
# Docker's defaults refuse namespaces, so the sandbox is Landlock alone. To see what that leaves
# open and how to close it, run the image with `--entrypoint acp-harness` and the argument `doctor`.

FROM python:3.12 AS build
COPY . /source
RUN pip wheel --wheel-dir /wheels /source

FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends git ripgrep \
    && rm -rf /var/lib/apt/lists/* && mkdir -m 1777 /logs
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-index /wheels/*.whl
COPY examples/container/batch.py /opt/batch.py
ENV ACP_HARNESS_HOME=/logs
USER 1000
WORKDIR /workspace
ENTRYPOINT ["python", "/opt/batch.py"]
