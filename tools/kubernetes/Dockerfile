# An image of the trainer. From the root of the source tree:
#
#   docker build --file tools/kubernetes/Dockerfile --tag trainer .
#
# For the CPU alone, add --build-arg BUILD_IMAGE=debian:12 --build-arg RUN_IMAGE=debian:12-slim.
# The two images must be the same release of Debian or Ubuntu.

ARG BUILD_IMAGE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
ARG RUN_IMAGE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
# hadolint ignore=DL3008
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates dpkg-dev file && \
    rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
# Such as -DCMAKE_CUDA_ARCHITECTURES=90
ARG TRAINER_CMAKE_ARGS=""
RUN tools/build && cpack --config build/CPackConfig.cmake -B build

FROM ${RUN_IMAGE}
COPY --from=build /source/build/trainer_*.deb /tmp/
# hadolint ignore=DL3008
RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends ca-certificates /tmp/trainer_*.deb && \
    rm -rf /tmp/trainer_*.deb /var/lib/apt/lists/* && \
    install --directory --owner 1000 --group 1000 /work
USER 1000:1000
WORKDIR /work
ENV HOME=/work
# With no shell in between, so that SIGTERM reaches the trainer.
ENTRYPOINT ["trainer"]
