/* As under gVisor, the coarse clock is the fine one. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    clockid_t fine = clock == CLOCK_MONOTONIC_COARSE ? CLOCK_MONOTONIC : clock;
    return (int)syscall(SYS_clock_gettime, fine, now);
}
