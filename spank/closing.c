/* Relays the closing lines to a stream that Slurm already has open, so no user path is opened. */
#include "closing.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <slurm/spank.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TIMEOUT_MS 4500
#define MAX_OUTPUT_BYTES 4096

static long long now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* The child's pid, or -1. It leads a process group, so that all of it can be killed. */
static pid_t start(char *const arguments[], char *const environment[], int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    pid_t child;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawn(&child, arguments[0], &actions, &attributes, arguments, environment))
        child = -1;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return child;
}

/* True if the end of the output came in time. */
static bool collect(int input, char *text, size_t size)
{
    long long deadline_ms = now_ms() + TIMEOUT_MS, left_ms;
    struct pollfd wanted = {.fd = input, .events = POLLIN};
    size_t length = 0;

    while (length < size - 1 && (left_ms = deadline_ms - now_ms()) > 0) {
        if (poll(&wanted, 1, (int)left_ms) <= 0)
            continue;
        ssize_t count = read(input, text + length, size - 1 - length);
        if (count == 0)
            return true;
        if (count > 0)
            length += (size_t)count;
        else if (errno != EINTR)
            break;
    }
    return false;
}

void relay_closing_lines(const char *program, const char *place, const char *job_id,
                         char *const environment[])
{
    char *const arguments[] = {(char *)program, (char *)place, (char *)job_id, NULL};
    char text[MAX_OUTPUT_BYTES] = "", *rest;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return;
    pid_t child = start(arguments, environment, ends[1]);
    close(ends[1]);
    if (child > 0) {
        bool has_ended = collect(ends[0], text, sizeof text);
        if (!has_ended)
            kill(-child, SIGKILL);
        /* One that is stuck in the kernel must not hold up the job. */
        waitpid(child, NULL, has_ended ? 0 : WNOHANG);
    }
    close(ends[0]);
    /* The job's output may end in the middle of a line, as a progress bar does. */
    if (*text)
        slurm_spank_log("%s", "");
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        slurm_spank_log("%s", line);
}
