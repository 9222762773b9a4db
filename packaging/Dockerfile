# From the root of the checkout:
#   docker build -f packaging/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t bloomd .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/bloomd ./cmd/bloomd \
 && mkdir /out/data

FROM scratch
# The authorities are for rediss:// URLs in bloomd copy and bloomd load.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bloomd /usr/local/bin/bloomd
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
WORKDIR /data
VOLUME /data
# A published port must listen beyond loopback, so the server starts only with a password.
ENV PATH=/usr/local/bin BLOOMD_DIR=/data/bloomd BLOOMD_BIND=0.0.0.0
EXPOSE 6379
ENTRYPOINT ["/usr/local/bin/bloomd"]
