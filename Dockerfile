# The build context is the folder of static binaries that e2e/build-static.sh prints:
#   docker build --file Dockerfile --tag localhost/tickstack:dev "$(e2e/build-static.sh)"
FROM scratch
LABEL org.opencontainers.image.title=TickStack org.opencontainers.image.licenses=Apache-2.0
COPY tickstack tickstack-operator /
USER 65532:65532
ENTRYPOINT ["/tickstack"]
