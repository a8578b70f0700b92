# From the repository's root:
#   docker build -f conf/container/Dockerfile --build-arg NGINX_IMAGE=nginx:1.28 -t nginx-bloom:0.1.0 .
# The result is that Debian-based image, plus the module and the updater.

ARG NGINX_IMAGE=nginx:stable

FROM rust:1-slim AS rust

# In the image itself, so that the module fits both its nginx and its C library.
FROM ${NGINX_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential ca-certificates curl libclang-dev libcurl4-openssl-dev libpcre2-dev libssl-dev pkg-config zlib1g-dev
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /nginx
RUN curl -fsSL "https://nginx.org/download/nginx-$(nginx -v 2>&1 | cut -d / -f 2).tar.gz" | tar -xz --strip-components=1 \
    && ./configure --with-compat --with-stream
WORKDIR /source
COPY . .
RUN make NGINX_BUILD_DIR=/nginx/objs

FROM ${NGINX_IMAGE}
COPY --from=build /source/target/release/ngx_http_bloom_blocklist_module.so /usr/lib/nginx/modules/
COPY --from=build /source/target/release/bloom-blocklist /usr/bin/
