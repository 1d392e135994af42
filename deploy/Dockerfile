# One image for every role, with or without a GPU: PyTorch's Linux wheels bundle the CUDA libraries.
FROM python:3.14-slim-trixie

ENV PYTHONUNBUFFERED=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1
WORKDIR /opt/dishstream

# The dependencies are several gigabytes, so they get a layer that code changes do not invalidate.
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir uv && uv pip install -r pyproject.toml --extra s3 -c constraints.txt
COPY . .
RUN uv pip install --no-deps . \
    && useradd --uid 10001 --create-home dishstream \
    && install -d -o dishstream -g dishstream /data /photos /cache

USER 10001
ENV DISHSTREAM_HOME=/data \
    DISHSTREAM_CACHE=/cache \
    DISHSTREAM_PHOTO_STORE=/photos \
    DISHSTREAM_HOST=0.0.0.0 \
    DISHSTREAM_PORT=8080 \
    HF_HOME=/cache/huggingface \
    NUMBA_CACHE_DIR=/cache/numba
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m CMD ["python", "/opt/dishstream/deploy/healthcheck.py"]
ENTRYPOINT ["dishstream"]
CMD ["up"]
