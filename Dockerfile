# Scoria with its compiler, on AMD's ROCm image. docs/gpus.md shows how to run it.
ARG BASE=rocm/dev-ubuntu-24.04
FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git && rm -rf /var/lib/apt/lists/*

# The toolchain stays in the image, since recipes and kernels are compiled at run time.
COPY . /opt/scoria
RUN XDG_CACHE_HOME=/opt/toolchain /opt/scoria/x build && ln -s /opt/scoria/build/scoria /usr/local/bin/scoria

ENV SCORIA_HOME=/work/.scoria
WORKDIR /work
ENTRYPOINT ["scoria"]
CMD ["doctor", "--self-test"]
