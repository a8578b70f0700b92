/*
 * bindgen 0.72 misplaces the bitfields of ngx_http_request_t on newer nginx,
 * so the one that the module needs is set by the compiler that laid it out.
 */

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

void bloom_blocklist_allow_error_page(ngx_http_request_t *r);

void
bloom_blocklist_allow_error_page(ngx_http_request_t *r)
{
    r->error_page = 0;
}
