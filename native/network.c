#include "network.h"

#include "system.h"

#define FORMAT "multidelegate cached network "

typedef struct {
    char magic[32];
    uint64_t size;
    uint64_t checksum; /* of all that follows it */
    uint64_t index_offset, index_size;
} header;

static span part_of(span file, uint64_t offset, uint64_t size) {
    bool fits = offset % 8 == 0 && offset <= file.size && size <= file.size - offset;
    return fits ? (span){file.start + offset, size} : (span){NULL, 0};
}

/* Targets are stored best first, so take the first that this CPU can run. */
static bool choose_target(span targets, span *library, problem *why) {
    char refused[400] = "";
    bool has_architecture = false;
    while (targets.size) {
        span target = take(&targets);
        const span description = take(&target), architecture = take(&target), required = take(&target);
        take(&target); /* skip its cache key, which only Python uses */
        if (cpu_can_run(architecture, required)) return *library = take(&target), true;
        has_architecture |= is_text(architecture, ARCHITECTURE);
        const size_t length = strlen(refused);
        if (snprintf(refused + length, sizeof refused - length, length ? "; %.*s" : "%.*s", TEXT(description)) < 0) break;
    }
    return refuse_cpu((span){(const uint8_t *)refused, strlen(refused)}, has_architecture, why);
}

bool network_open(network *self, const char *path, problem *why) {
    *self = (network){0};
    if (!map_file(&self->file, path, why)) return false;
    span file = self->file;
    if (file.size < sizeof(header)) return FAIL(why, "it is cut short, at %zu bytes", file.size);
    const header *head = (const header *)file.start;
    const size_t unchecked = offsetof(header, index_offset);
    if (!memcmp(head->magic, "PK", 2)) return FAIL(why, "it is of version 1, which needs Python; compile it again");
    if (memcmp(head->magic, FORMAT, strlen(FORMAT))) return FAIL(why, "it is damaged, or no cached network at all");
    if (!memcmp(head->magic, FORMAT "2\n", sizeof head->magic)) self->version = 2;
    else if (!memcmp(head->magic, FORMAT "3\n", sizeof head->magic)) self->version = 3;
    else return FAIL(why, "it is damaged, or of a later version than this library");
    if (file.size < head->size) return FAIL(why, "it is cut short, at %zu of %lu bytes", file.size, head->size);
    const uint64_t seed = self->version - 2; /* so that the checksum covers the version too */
    if (file.size > head->size || xxh64(file.start + unchecked, file.size - unchecked, seed) != head->checksum)
        return DAMAGED(why);

    span index = part_of(file, head->index_offset, head->index_size);
    if (!index.start) return DAMAGED(why);
    self->blob_places = take(&index);
    span ours = take(&index);
    self->blob_names = take(&index);
    for (int for_python = 0; for_python < 2; for_python++) take(&index);
    const span targets = take(&index);
    if (targets.size && !choose_target(targets, &ours, why)) return false;
    if (!ours.size) return FAIL(why, "it was saved from a graph, and not from a TFLite model");
    self->options = take(&ours);
    self->threads = (int)integer(take(&ours), 0);
    self->option_extents = take(&ours);
    self->subgraphs = take(&ours);
    self->whole_model = take(&ours);
    return true;
}

void network_close(network *self) {
    unmap(self->file.start, self->file.size);
    *self = (network){0};
}

span network_blob(const network *self, int64_t position) {
    if ((uint64_t)position >= integer_count(self->blob_places) / 2) return (span){NULL, 0};
    return part_of(self->file, integer(self->blob_places, 2 * position), integer(self->blob_places, 2 * position + 1));
}

span network_blob_named(const network *self, span name) {
    span names = self->blob_names;
    for (int64_t position = 0; names.size; position++) {
        const span next = take(&names);
        if (next.size == name.size && !memcmp(next.start, name.start, name.size)) return network_blob(self, position);
    }
    return (span){NULL, 0};
}
