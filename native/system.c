#define _GNU_SOURCE
#include "system.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel reads the word for us, and wakes and moves no waiters. No sandbox forbids this call. */
bool is_readable(const void *address) {
    uintptr_t word = (uintptr_t)address & ~(uintptr_t)3;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) >= 0 || errno == EAGAIN;
}
