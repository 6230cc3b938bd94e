# A worker or gateway with the example agents. For your own, copy your module in beside them.
FROM python:3.11-slim AS build
ARG EXTRAS=serve,metrics
RUN python -m venv /opt/runlane
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY agents agents
COPY workers workers
COPY runlane runlane
RUN /opt/runlane/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
ENV PATH=/opt/runlane/bin:$PATH PYTHONUNBUFFERED=1
COPY --from=build /opt/runlane /opt/runlane
WORKDIR /app
COPY examples examples
# A number, so that Kubernetes can verify runAsNonRoot.
RUN useradd --uid 10001 --no-create-home runlane
USER 10001
# No shell in between, so that SIGTERM reaches the worker and it drains.
ENTRYPOINT ["runlane"]
CMD ["worker", "examples.shop"]
