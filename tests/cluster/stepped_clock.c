/* For LD_PRELOAD: adds the seconds in /run/step to the wall clock. */
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = syscall(SYS_clock_gettime, clock, now);
    FILE *file = clock == CLOCK_REALTIME ? fopen("/run/step", "r") : NULL;
    long step_s;
    if (file && fscanf(file, "%ld", &step_s) == 1)
        now->tv_sec += step_s;
    if (file)
        fclose(file);
    return result;
}
