# buildah build -t larder --build-arg LARDER_COMMIT="$(git rev-parse --short HEAD)" .
# LARDER_COMMIT is optional: `larder --version` shows it, since .git is not copied.
# BASE is Debian 12, or a later system with apt.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
# The packages first, so that their layer outlasts a change to the sources.
COPY scripts scripts
RUN bash -c 'source scripts/common.sh && install_build_packages dpkg-dev file patchelf'
COPY . .
ARG LARDER_CMAKE_OPTIONS
ARG LARDER_COMMIT
RUN cp "$(scripts/package)" /larder.deb

FROM ${BASE}
RUN --mount=type=bind,from=build,source=/larder.deb,target=/tmp/larder.deb \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      systemd-standalone-sysusers /tmp/larder.deb && \
    apt-get clean && rm -rf /var/lib/apt/lists/* && \
    install -d -o larder -g larder /var/lib/larder
USER larder
ENV HF_HUB_CACHE=/var/lib/larder/models
VOLUME /var/lib/larder
EXPOSE 8080
ENTRYPOINT ["larder"]
CMD ["--help"]
