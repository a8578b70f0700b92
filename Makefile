PREFIX ?= /usr/local
KAFKA_PORT ?= 9092
CARGO ?= cargo
export PATH := $(PATH):/usr/sbin

PROGRAM := target/release/bloom-blocklist
MODULE := target/release/ngx_http_bloom_blocklist_module.so
VENDORED := target/vendored
BUILD_MODULE := $(CARGO) build --release --locked -p ngx-http-bloom-blocklist-module

.PHONY: all program module vendored demo kafka lint test-tools test test-long fuzz bench deb install clean
.NOTPARALLEL:

all: program module

program:
	$(CARGO) build --release --locked

# The file is replaced, never rewritten, because a running nginx may have it mapped.
module:
	@set -e; objs="$${NGINX_BUILD_DIR:-$$(scripts/nginx-headers)}"; set -x; \
	if [ -n "$$objs" ]; then NGINX_BUILD_DIR="$$(realpath "$$objs")" $(BUILD_MODULE); else env -u NGINX_BUILD_DIR $(BUILD_MODULE) --features vendored; fi
	@cmp -s target/release/libngx_http_bloom_blocklist_module.so $(MODULE) || install -m 644 target/release/libngx_http_bloom_blocklist_module.so $(MODULE)

# For the tests: the nginx that the nginx-src crate carries, and a module for it that can be made to fail.
vendored:
	env -u NGINX_BUILD_DIR NGX_CONFIGURE_ARGS=--with-http_auth_request_module\ --with-stream_ssl_preread_module \
		$(BUILD_MODULE) --features vendored,fault-injection --target-dir $(VENDORED)
	ln -sf "$$(ls -t $(CURDIR)/$(VENDORED)/release/build/nginx-sys-*/out/objs/nginx | head -n 1)" $(VENDORED)/nginx

demo:
	@scripts/install-deps build nginx
	@$(MAKE) --no-print-directory all
	@scripts/demo

kafka:
	@scripts/install-deps kafka
	@exec scripts/kafka/run $(KAFKA_PORT)

lint:
	@scripts/install-deps build nginx lint
	$(CARGO) fmt --all --check
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	NGINX_BUILD_DIR="$${NGINX_BUILD_DIR:-$$(scripts/nginx-headers)}" $(CARGO) clippy --locked --workspace --all-targets --features ngx-http-bloom-blocklist-module/fault-injection -- -D warnings
	$(CARGO) clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
	scripts/cargo-deny --locked --workspace check bans licenses sources
	shellcheck .ci/run nginx/config nginx/config.make debian/*.post* $$(grep -rl '^#!/usr/bin/env bash' scripts)

test-tools:
	@scripts/install-deps build nginx kafka test
	@scripts/fetch-jars kafka
	@scripts/fetch-jars tomcat
	@$(MAKE) --no-print-directory module vendored

# The scenarios of nginx run again on the vendored one, but for those that need one nginx in particular.
test: test-tools
	$(CARGO) test --locked
	TEST_NGINX=$(CURDIR)/$(VENDORED)/nginx \
		TEST_MODULE=$(CURDIR)/$(VENDORED)/release/libngx_http_bloom_blocklist_module.so \
		$(CARGO) test --locked --test scenarios nginx:: -- --skip nginx::other_modules --skip nginx::injected_faults

# The same tests at full length: a thousand crashes, a million entries, many more seeds.
test-long: test-tools
	TEST_LONG=1 $(CARGO) test --locked -- --test-threads=1 --nocapture

# Needs cargo-fuzz. Each target runs for FUZZ_SECONDS. What is fuzzed is safe Rust, hence no sanitizer.
FUZZ_SECONDS ?= 600
fuzz:
	for target in $$($(CARGO) fuzz list); do \
		$(CARGO) fuzz run --sanitizer none --debug-assertions $$target -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=20 -dict=fuzz/words.dict || exit; done

# BENCH takes the benchmark's flags: make bench BENCH=--help
bench:
	@scripts/install-deps build nginx kafka bench
	@scripts/fetch-jars kafka
	@$(MAKE) --no-print-directory all
	$(CARGO) bench --locked --bench side_by_side -- $(BENCH)

deb:
	@scripts/install-deps build nginx deb
	@$(MAKE) --no-print-directory all
	scripts/build-debs

# Does not build, so that "make && sudo make install" leaves no file of root's in the checkout.
install:
	@test -f $(PROGRAM) -a -f $(MODULE) || $(MAKE) --no-print-directory all
	PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" scripts/install

clean:
	rm -rf target
