#define _GNU_SOURCE
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGES_FROM = 4 << 20 };

static uint32_t cpu_words[CPU_WORDS];

#if defined(__x86_64__)
#include <cpuid.h>

/* Uses CPUID, since under an emulator or Valgrind /proc/cpuinfo describes a different CPU. */
static void read_cpu(void) {
    uint32_t unused, *words = cpu_words;
    __get_cpuid(1, &unused, &unused, &words[0], &unused);
    __get_cpuid_count(7, 0, &unused, &words[1], &words[2], &words[6]);
    __get_cpuid_count(7, 1, &words[3], &unused, &unused, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &words[4], &unused);
    if (words[0] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(words[5]) : "c"(0) : "edx");
    enum { TILES = 0x60000, ASK_FOR_REGISTERS = 0x1023, TILE_DATA = 18 }; /* Linux enables AMX state only on request */
    if (words[5] & TILES && syscall(SYS_arch_prctl, ASK_FOR_REGISTERS, TILE_DATA)) words[5] &= ~TILES;
}

void pause_in_spin_loop(void) { __builtin_ia32_pause(); }
void fetch_code_anew(void) {}
#else
#include <sys/auxv.h>

static void read_cpu(void) {
    cpu_words[0] = (uint32_t)getauxval(AT_HWCAP);
    cpu_words[1] = (uint32_t)getauxval(AT_HWCAP2);
}

void pause_in_spin_loop(void) { __asm__ volatile("isb"); } /* most cores ignore `yield` */
void fetch_code_anew(void) { __asm__ volatile("isb" ::: "memory"); }
#endif

const uint32_t *multidelegate_cpu_words(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpu);
    return cpu_words;
}

bool cpu_can_run(span architecture, span required) {
    bool can = is_text(architecture, ARCHITECTURE);
    for (int i = 0; can && i < CPU_WORDS; i++) can = !(integer(required, i) & ~(int64_t)multidelegate_cpu_words()[i]);
    return can;
}

bool refuse_cpu(span targets, bool has_architecture, problem *why) {
    const char *lesser = "with instructions that this one lacks; compile it with a lesser --target";
    return FAIL(why, "it was compiled for another CPU (%.*s), %s", TEXT(targets),
                has_architecture ? lesser : "and this one is " ARCHITECTURE);
}

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers from the start of a file, and returns how many it found. */
static int read_numbers(const char *folder, const char *name, long numbers[2]) {
    FILE *file = open_in(folder, name);
    int count = file ? fscanf(file, "%ld %ld", &numbers[0], &numbers[1]) : 0;
    if (file) fclose(file);
    return count;
}

/* A cgroup's quota in whole CPUs. Version 2 of cgroups has one file for the quota and its period, and version 1 has
   two. */
static long quota_of(const char *cgroup) {
    long numbers[3];
    bool is_stated = read_numbers(cgroup, "cpu.max", numbers) == 2 ||
                     (read_numbers(cgroup, "cpu.cfs_quota_us", numbers) == 1 &&
                      read_numbers(cgroup, "cpu.cfs_period_us", numbers + 1) == 1);
    return is_stated && numbers[0] > 0 && numbers[1] > 0 ? numbers[0] / numbers[1] : LONG_MAX;
}

int multidelegate_usable_cpus(const char *root) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    FILE *cgroups = open_in(root, "proc/self/cgroup");
    for (char line[PATH_MAX / 2], folder[PATH_MAX]; cgroups && fgets(line, sizeof line, cgroups);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path || (*controllers && !strstr(controllers, "cpu"))) continue;
        /* Each ancestor's quota counts too. A container may see only the last of them, as the top folder. */
        size_t top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, path) - strlen(path);
        for (char *end = folder + strlen(folder); end && end >= folder + top; end = strrchr(folder, '/')) {
            *end = '\0';
            long quota = quota_of(folder);
            if (quota < count) count = quota;
        }
    }
    if (cgroups) fclose(cgroups);
    return count > 1 ? (int)count : 1;
}

/* A futex call makes the kernel read the word, and wakes and moves no waiters. No sandbox forbids this call. */
bool is_readable(const void *address) {
    uintptr_t word = (uintptr_t)address & ~(uintptr_t)3;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) >= 0 || errno == EAGAIN;
}

uint8_t *map_zeros(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (size >= HUGE_PAGES_FROM) madvise(start, size, MADV_HUGEPAGE);
    return start;
}

bool map_file(span *file, const char *path, problem *why) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = (descriptor >= 0 && !fstat(descriptor, &status)) || FAIL(why, "%s", strerror(errno));
    if (ok && !S_ISREG(status.st_mode)) ok = FAIL(why, "it is not a file");
    *file = (span){0};
    if (ok && status.st_size) {
        void *start = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        ok = start != MAP_FAILED || FAIL(why, "%s", strerror(errno));
        if (ok) *file = (span){start, status.st_size};
    }
    if (descriptor >= 0) close(descriptor);
    return ok;
}

void unmap(const void *start, size_t size) {
    if (start) munmap((void *)start, size);
}

/* If mprotect is forbidden, as under PR_SET_MDWE, a memfd can still be mapped as executable. */
bool multidelegate_make_executable(uint8_t *code, size_t size, problem *why) {
    __builtin___clear_cache((char *)code, (char *)code + size);
    if (!mprotect(code, size, PROT_READ | PROT_EXEC)) return true;
    int file = memfd_create("multidelegate", MFD_CLOEXEC);
    bool ok = (file >= 0 && write(file, code, size) == (ssize_t)size &&
               mmap(code, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != MAP_FAILED) ||
              FAIL(why, "this process may not load machine code, from memory or from a memfd (%s)", strerror(errno));
    if (file >= 0) close(file);
    return ok;
}

bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = !pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

void name_this_thread(const char *name) { prctl(PR_SET_NAME, name); }

static int generation = 1;

static void count_fork(void) { generation++; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

int fork_generation(void) { return generation; }

int64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void yield_core(void) { sched_yield(); }

void sleep_on(int64_t *word, int64_t seen) { syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, (uint32_t)seen, NULL); }

void wake_all(int64_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX); }
