# shellcheck shell=sh disable=SC2154

bloom_module=$NGX_OBJS/ngx_http_bloom_blocklist_module.so
bloom_objs=$(cd "$NGX_OBJS" && pwd)
bloom_source=$(cd "$ngx_addon_dir/.." && pwd)
case $NGX_MODULES_PATH in
/*) bloom_modules_path=$NGX_MODULES_PATH ;;
*) bloom_modules_path=${NGX_PREFIX:-/usr/local/nginx}/$NGX_MODULES_PATH ;;
esac

cat <<END >>"$NGX_MAKEFILE"

.PHONY: $bloom_module bloom-blocklist-install

modules: $bloom_module

$bloom_module:
	NGINX_SOURCE_DIR="$PWD" NGINX_BUILD_DIR="$bloom_objs" cargo build --release --locked \\
		--manifest-path "$bloom_source/nginx/Cargo.toml" --target-dir "$bloom_objs/bloom-blocklist"
	install -m 644 "$bloom_objs/bloom-blocklist/release/libngx_http_bloom_blocklist_module.so" $bloom_module

install: bloom-blocklist-install

bloom-blocklist-install: $bloom_module
	install -D -m 644 -t "\$(DESTDIR)$bloom_modules_path" $bloom_module

END
