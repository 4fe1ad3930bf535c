# Build from the repository's root: docker build -f config/Dockerfile -t shadowplan .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY shared shared
COPY workers workers
RUN python -m venv /opt/shadowplan && /opt/shadowplan/bin/pip install --no-cache-dir .

FROM python:3.13-slim
# Modules come from git. tini reaps what providers and provisioners leave behind; see entrypoint.sh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
COPY config/entrypoint.sh /usr/local/bin/entrypoint.sh
COPY --from=build /opt/shadowplan /opt/shadowplan
# A new volume takes its owner from the folder that it covers.
RUN groupadd --gid 10001 shadowplan \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/shadowplan --shell /usr/sbin/nologin shadowplan \
    && install -d -o shadowplan -g shadowplan -m 700 /var/lib/shadowplan /var/lib/shadowplan-plugins
ENV PATH=/opt/shadowplan/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SHADOWPLAN_PLUGIN_DIRS=/var/lib/shadowplan-plugins
USER 10001:10001
WORKDIR /var/lib/shadowplan
ENTRYPOINT ["sh", "/usr/local/bin/entrypoint.sh"]
CMD ["--help"]
