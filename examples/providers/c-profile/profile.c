// The profile of Cirrus, an imaginary OpenStack cloud.
//
// The bindings free each answer, so everything in an answer must be allocated on the heap. Nothing
// else needs freeing, because each call runs in a fresh instance.

#include <stdlib.h>
#include <string.h>

#include "provider.h"

#define REGION "north"
#define SOME(...) {.is_some = true, .val = __VA_ARGS__}
// Prices are in millionths of a euro, for a month.
#define CENTS(cents) ((cents) * 10000)

static const struct {
    const char *name;
    uint32_t cores, memory_gib, disk_gib;
    uint64_t price;
} FLAVORS[] = {
    {"c2-m4", 2, 4, 40, CENTS(1200)},
    {"c4-m16", 4, 16, 80, CENTS(3850)},
};
static const size_t FLAVOR_COUNT = sizeof FLAVORS / sizeof *FLAVORS;

static provider_string_t text(const char *from) {
    provider_string_t copy;
    provider_string_dup(&copy, from);
    return copy;
}

static bool equals(const provider_string_t *a, const char *b) {
    return a->len == strlen(b) && memcmp(a->ptr, b, a->len) == 0;
}

void exports_profile_describe(provider_string_t *region, exports_profile_description_t *answer) {
    provider_string_t *names = calloc(FLAVOR_COUNT, sizeof *names);
    for (size_t i = 0; i < FLAVOR_COUNT; i++) {
        names[i] = text(FLAVORS[i].name);
    }
    *answer = (exports_profile_description_t){
        .title = text("Cirrus"),
        .region = SOME(region ? *region : text(REGION)),
        .capabilities = {
            .networks = true,
            .routers = true,
            .firewalls = true,
            .floating_addresses = true,
            .interfaces = true,
            .placement_groups = true,
            .affinity = true,
            .credentials = true,
            .key_pairs = true,
        },
        .defaults = {.image = SOME(text("Debian 13")), .external_network = SOME(text("internet"))},
        .limits = {
            .user_data_bytes = 49149,
            .interfaces_per_network = 1,
            .interfaces_per_router = 1,
            .rules_per_firewall = 2,
        },
        .prices = SOME({
            .currency = text("EUR"),
            .date = text("2026-01-01"),
            .address = SOME(CENTS(200)),
            .router = SOME(0),
        }),
        .flavors = {names, FLAVOR_COUNT},
    };
}

bool exports_profile_find_offer(provider_string_t *region, provider_string_t *name, exports_profile_offer_t *answer) {
    for (size_t i = 0; i < FLAVOR_COUNT; i++) {
        if (equals(name, FLAVORS[i].name)) {
            *answer = (exports_profile_offer_t){
                .flavor = {*name, FLAVORS[i].cores, FLAVORS[i].memory_gib * 1024, FLAVORS[i].disk_gib, SOME(0)},
                .access = {.tag = TYPES_FLAVOR_ACCESS_OPEN},
                .price = SOME(FLAVORS[i].price),
            };
            return true;
        }
    }
    return false;
}

void exports_profile_check(exports_profile_request_t *request, exports_profile_list_finding_t *answer) {
    *answer = (exports_profile_list_finding_t){0};
    if (request->region.is_some && !equals(&request->region.val, REGION)) {
        exports_profile_finding_t *finding = malloc(sizeof *finding);
        *finding = (exports_profile_finding_t){
            .severity = EXPORTS_PROFILE_SEVERITY_UNCONFIRMED,
            .subject = {.tag = EXPORTS_PROFILE_SUBJECT_REGION},
            .message = text("Cirrus has no such region"),
            .hint = SOME(text("its only one is " REGION)),
        };
        *answer = (exports_profile_list_finding_t){finding, 1};
    }
}
