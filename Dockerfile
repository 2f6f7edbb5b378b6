# `sopo serve` with the default detector and without torch. docs/detection.md says how to run it.
FROM python:3.11-slim

WORKDIR /app
COPY . source
RUN python -m pip install --no-cache-dir --upgrade "pip>=25.1"
RUN python -m pip install --no-cache-dir --group source/pyproject.toml:server
RUN python -m pip install --no-cache-dir --no-deps ./source
RUN HF_HOME=downloads sopo export --out detector && rm -rf downloads

USER nobody
EXPOSE 8080
# A container's port can be published only from this address. The server then refuses to start without a key.
ENTRYPOINT ["sopo", "serve", "--host", "0.0.0.0", "--model", "detector"]
