/* For some seconds after slurmctld starts, it tells neither hook of a job's GPUs, and a job that
 * short would leave no trace. Its steps are still told. Their variables are the user's to set, so
 * this is only a hint: the finisher asks the controller. */
#include "hint.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static bool is_told_of_gpus(spank_t spank)
{
    const char *names[] = {"SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES", NULL};
    char value[2];

    for (const char **name = names; *name; name++) {
        spank_err_t found = spank_getenv(spank, *name, value, sizeof value);
        if (found == ESPANK_NOSPACE || (found == ESPANK_SUCCESS && *value))
            return true;
    }
    return false;
}

void hint_at_untold_gpus(spank_t spank, const char *job_id)
{
    char path[PATH_MAX];
    glob_t folders;

    /* The node's name is among the user's variables too, so it is not used. */
    snprintf(path, sizeof path, "/run/gpu-metrics/%s.*", job_id);
    if (!is_told_of_gpus(spank) || glob(path, GLOB_NOSORT, NULL, &folders))
        return;
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        snprintf(path, sizeof path, "%s/hinted", folders.gl_pathv[i]);
        int mark = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (mark >= 0)
            close(mark);
    }
    globfree(&folders);
}
