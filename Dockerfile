# The operator. It also serves as a base for Python workers: see examples/orders/Dockerfile.
ARG BASE=python:3.11-slim
FROM $BASE

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The dependencies get a layer of their own, which a change to the source leaves alone.
COPY pyproject.toml /src/
RUN python -c 'import tomllib; p = tomllib.load(open("/src/pyproject.toml", "rb")); \
        print(*p["build-system"]["requires"], *p["project"]["dependencies"], \
              *p["project"]["optional-dependencies"]["operator"], sep="\n")' > /src/requirements.txt \
    && pip install --requirement /src/requirements.txt

# pip compiles the bytecode, which a pod with a read-only file system could not keep.
COPY . /src/
RUN pip install --no-deps --no-build-isolation /src && rm -r /src

USER 65532:65532
WORKDIR /app
EXPOSE 7233 8233
ENTRYPOINT ["perdure"]
CMD ["operator"]
