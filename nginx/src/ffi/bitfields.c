/*
 * bindgen 0.72 misplaces the bitfields of ngx_http_request_t on newer nginx,
 * so those that the module needs are reached by the compiler that laid them out.
 */

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#define GETTER(field)                                                         \
    unsigned bloom_blocklist_get_##field(ngx_http_request_t *r)               \
    {                                                                         \
        return r->field;                                                      \
    }

#define SETTER(field)                                                         \
    void bloom_blocklist_set_##field(ngx_http_request_t *r, unsigned value)   \
    {                                                                         \
        r->field = value;                                                     \
    }

GETTER(background)
GETTER(header_only)
GETTER(keepalive)
GETTER(post_action)
SETTER(error_page)
SETTER(keepalive)
