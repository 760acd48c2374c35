#define _GNU_SOURCE
#include "executable.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* These follow backends/cpuacc/runtime/executable.py. */
enum { TEAM_WORD, THREADS_WORD };
enum { DATA, CODE, MEMORY, FIRST_BLOB };
enum { RUN, RUN_STEPS, SERVE, DISMISS };
enum { ARENA_BYTES, THREAD_BYTES, LEAST_THREADS };
enum { STUB_BYTES = 16, SLOT_OFFSET = 8, CPU_WORDS = 7, HUGE_PAGES_FROM = 4 << 20 };
#define MOST_BYTES ((uint64_t)1 << 48)

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#define ARCHITECTURE "x86_64"
static void read_cpu(uint32_t words[CPU_WORDS]) { /* as machine_code/cpu_features.py does */
    uint32_t unused;
    __get_cpuid(1, &unused, &unused, &words[0], &unused);
    __get_cpuid_count(7, 0, &unused, &words[1], &words[2], &words[6]);
    __get_cpuid_count(7, 1, &words[3], &unused, &unused, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &words[4], &unused);
    if (words[0] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(words[5]) : "c"(0) : "edx");
    const uint32_t tiles = 0x60000; /* AMX's registers, which Linux gives only on request */
    if (words[5] & tiles && syscall(SYS_arch_prctl, 0x1023, 18)) words[5] &= ~tiles;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define ARCHITECTURE "aarch64"
static void read_cpu(uint32_t words[CPU_WORDS]) {
    words[0] = (uint32_t)getauxval(AT_HWCAP);
    words[1] = (uint32_t)getauxval(AT_HWCAP2);
}
#else
#error "multidelegate needs 64-bit Linux on x86-64 or Arm"
#endif

/* All that generated code may call. A table, unlike dlsym, works in a static program too. */
#define IMPORT(name) {#name, (void (*)(void))name}
#define IN_BOTH_WIDTHS(name) IMPORT(name), IMPORT(name##f)
static const struct {
    const char *name;
    void (*address)(void);
} imports[] = {
    IMPORT(clock_gettime),  IMPORT(memcpy),           IMPORT(memmove),           IMPORT(memset),
    IMPORT(sched_yield),    IMPORT(syscall),          IN_BOTH_WIDTHS(atan2),     IN_BOTH_WIDTHS(ceil),
    IN_BOTH_WIDTHS(cos),    IN_BOTH_WIDTHS(erf),      IN_BOTH_WIDTHS(exp),       IN_BOTH_WIDTHS(exp2),
    IN_BOTH_WIDTHS(floor),  IN_BOTH_WIDTHS(fma),      IN_BOTH_WIDTHS(fmod),      IN_BOTH_WIDTHS(log),
    IN_BOTH_WIDTHS(pow),    IN_BOTH_WIDTHS(round),    IN_BOTH_WIDTHS(roundeven), IN_BOTH_WIDTHS(sin),
    IN_BOTH_WIDTHS(sincos), IN_BOTH_WIDTHS(sqrt),     IN_BOTH_WIDTHS(tanh),      IN_BOTH_WIDTHS(trunc),
    IMPORT(rintf),
};

bool executable_suits_cpu(const network *file, span blobs, problem *why) {
    span record = network_blob(file, integer(blobs, 0));
    if (!record.size) return DAMAGED(why);
    span target = take(&record), architecture = take(&record), required = take(&record);
    if (!is_text(architecture, ARCHITECTURE))
        return FAIL(why, "it was compiled for another CPU (%.*s), and this one is " ARCHITECTURE, TEXT(target));
    uint32_t words[CPU_WORDS] = {0};
    read_cpu(words);
    for (int i = 0; i < CPU_WORDS; i++)
        if (integer(required, i) & ~(int64_t)words[i])
            return FAIL(why, "it was compiled for another CPU (%.*s), with instructions that this one lacks; "
                             "compile it with a lesser --target", TEXT(target));
    return true;
}

static uint8_t *map_zeros(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* A process that may not make memory executable, as under PR_SET_MDWE, may still map a file so. */
static bool make_executable(uint8_t *code, size_t size) {
    if (!mprotect(code, size, PROT_READ | PROT_EXEC)) return true;
    int file = memfd_create("multidelegate", MFD_CLOEXEC);
    bool ok = file >= 0 && write(file, code, size) == (ssize_t)size &&
              mmap(code, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != MAP_FAILED;
    if (file >= 0) close(file);
    return ok;
}

static bool load_code(executable *self, span code, span names, problem *why) {
    if (!code.size || field_count(names) > code.size / STUB_BYTES) return DAMAGED(why);
    if (!(self->code = map_zeros(self->code_size = code.size))) return FAIL(why, "out of memory");
    memcpy(self->code, code.start, code.size);
    for (uint8_t *stub = self->code; names.size; stub += STUB_BYTES) {
        span name = take(&names);
        size_t known = 0;
        while (!is_text(name, imports[known].name))
            if (++known == sizeof imports / sizeof *imports)
                return FAIL(why, "it calls %.*s, which this library lacks", TEXT(name));
        memcpy(stub + SLOT_OFFSET, &imports[known].address, sizeof(void *));
    }
    __builtin___clear_cache((char *)self->code, (char *)self->code + code.size);
    return make_executable(self->code, code.size) ||
           FAIL(why, "this process may not load machine code, from memory or from a memfd (%s)", strerror(errno));
}

bool executable_load(executable *self, const network *file, span blobs, team *helpers, problem *why) {
    *self = (executable){0};
    if (!executable_suits_cpu(file, blobs, why)) return false;
    span record = network_blob(file, integer(blobs, 0));
    for (int about_the_cpu = 0; about_the_cpu < 3; about_the_cpu++) take(&record);
    span code = take(&record), names = take(&record), functions = take(&record), sizes = take(&record);
    span data = take(&record), relocations = take(&record);
    self->messages = take(&record);

    if (!load_code(self, code, names, why)) return false;
    for (int i = RUN; i <= DISMISS; i++)
        if ((uint64_t)integer(functions, i) >= code.size) return DAMAGED(why);
    self->run = (generated_function)(self->code + integer(functions, RUN));
    self->serve = (generated_function)(self->code + integer(functions, SERVE));
    self->dismiss = (generated_function)(self->code + integer(functions, DISMISS));

    /* One mapping holds the data, the arena, and a block for each thread. */
    int64_t least_threads = integer(sizes, LEAST_THREADS);
    self->team = least_threads > 1 && least_threads <= team_size(helpers) ? helpers : NULL;
    uint64_t arena_bytes = integer(sizes, ARENA_BYTES), thread_bytes = integer(sizes, THREAD_BYTES);
    if (arena_bytes > MOST_BYTES || thread_bytes > MOST_BYTES || data.size < 8 * (THREADS_WORD + 1)) return DAMAGED(why);
    size_t data_bytes = data.size + -data.size % 128;
    self->memory_size = data_bytes + arena_bytes + team_size(self->team) * thread_bytes;
    if (!(self->memory = map_zeros(self->memory_size))) return FAIL(why, "out of memory");
    if (self->memory_size >= HUGE_PAGES_FROM) madvise(self->memory, self->memory_size, MADV_HUGEPAGE);

    uint64_t *words = memcpy(self->memory, data.start, data.size);
    const uint8_t *own_regions[] = {[DATA] = self->memory, [CODE] = self->code, [MEMORY] = self->memory + data_bytes};
    for (size_t i = 0; i < integer_count(relocations); i += 2) {
        uint64_t word = integer(relocations, i), region = integer(relocations, i + 1);
        const uint8_t *base = region < FIRST_BLOB ? own_regions[region]
                                                  : network_blob(file, integer(blobs, region - FIRST_BLOB + 1)).start;
        if (word >= integer_count(data) || !base) return DAMAGED(why);
        words[word] += (uintptr_t)base;
    }
    words[TEAM_WORD] = (uintptr_t)self->team;
    words[THREADS_WORD] = team_size(self->team);
    return true;
}

bool executable_run(executable *self, void **tensors, problem *why) {
    if (self->team) team_start(self->team, self->serve, self->dismiss);
    int32_t status = self->run(self->memory, (intptr_t)tensors, 0, NULL);
    if (!status) return true;
    span messages = self->messages, message = messages;
    while (status-- > 0 && messages.size) message = take(&messages);
    return FAIL(why, "%.*s", TEXT(message));
}

void executable_unload(executable *self) {
    team_stop(self->team); /* the next run of another executable starts it again */
    if (self->code) munmap(self->code, self->code_size);
    if (self->memory) munmap(self->memory, self->memory_size);
    *self = (executable){0};
}
