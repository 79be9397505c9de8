/* The --gpu-metrics[=SPEC] flag of sbatch, srun and salloc.
 *
 * At submission it refuses a bad SPEC, and passes a good one to the Prolog as SPANK_GPU_METRICS.
 * It measures nothing: the Prolog and Epilog do, with or without this plugin.
 *
 * At the end it prints the closing lines once a job: from the batch script's slurmstepd, or from
 * the srun or salloc that made the allocation. Steps inside a job inherit the flag and stay silent.
 * The lines come from the program that plugstack.conf names as closing=PATH.
 *
 * Only a bad SPEC at submission is an error. Nothing here can fail a job.
 */
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "closing.h"
#include "hint.h"
#include "spec.h"

SPANK_PLUGIN(gpu_metrics, 1)

#define ID_SIZE 16

static char spec[MAX_SPEC_BYTES + 1];
static bool has_flag, wants_report;

/* In a client: the job that it was started in, the one that srun ran, and its own process. */
static char enclosing_job_id[ID_SIZE], srun_job_id[ID_SIZE];
static pid_t client_pid;

static int on_flag(int value, const char *text, int is_remote)
{
    enum spec_verdict verdict = spec_check(text ? text : "");

    (void)value;
    if (verdict == SPEC_INVALID) {
        if (is_remote)
            return 0;
        slurm_error("--gpu-metrics takes " SPEC_FORMS ", in at most %d bytes", MAX_SPEC_BYTES);
        return -1;
    }
    snprintf(spec, sizeof spec, "%s", text ? text : "");
    has_flag = true;
    wants_report = verdict == SPEC_ON;
    return 0;
}

static struct spank_option flag = {
    .name = "gpu-metrics",
    .arginfo = "SPEC",
    .usage = "Write a report on the job's use of its GPUs. SPEC, after '=', is " SPEC_FORMS ".",
    .has_arg = 2,
    .cb = on_flag,
};

static bool is_client(void)
{
    return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
}

static void read_job_id(spank_t spank, char job_id[ID_SIZE])
{
    uint32_t number;

    if (spank_get_item(spank, S_JOB_ID, &number) == ESPANK_SUCCESS)
        snprintf(job_id, ID_SIZE, "%u", number);
}

static void read_job_id_variable(char job_id[ID_SIZE])
{
    const char *value = getenv("SLURM_JOB_ID");

    snprintf(job_id, ID_SIZE, "%s", value ? value : "");
}

static void close_job(int argc, char **argv, const char *place, const char *job_id,
                      bool is_heterogeneous, char *const environment[])
{
    const char key[] = "closing=", *program = "";

    for (int i = 0; i < argc; i++)
        if (!strncmp(argv[i], key, strlen(key)))
            program = argv[i] + strlen(key);
    /* A login node may have this plugin and not the package. */
    if (access(program, X_OK))
        slurm_spank_log("gpu-metrics: for this job's report, run: gpu-metrics show %s", job_id);
    else
        relay_closing_lines(program, place, job_id, environment);
    if (is_heterogeneous)
        slurm_spank_log("gpu-metrics: each component has its own report: gpu-metrics show %s+1",
                        job_id);
}

static void close_batch_job(spank_t spank, int argc, char **argv)
{
    char *const no_environment[] = {NULL};
    char job_id[ID_SIZE] = "", components[ID_SIZE];
    uint32_t step;

    if (spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS || step != SLURM_BATCH_SCRIPT)
        return;
    read_job_id(spank, job_id);
    bool is_heterogeneous =
        spank_getenv(spank, "SLURM_HET_SIZE", components, sizeof components) == ESPANK_SUCCESS;
    close_job(argc, argv, "node", job_id, is_heterogeneous, no_environment);
}

static void close_client_job(int argc, char **argv)
{
    char job_id[ID_SIZE];

    /* salloc puts its new job in its own environment. sbatch does not, and so prints nothing. */
    if (spank_context() == S_CTX_LOCAL)
        memcpy(job_id, srun_job_id, ID_SIZE);
    else
        read_job_id_variable(job_id);
    bool is_step = spank_context() == S_CTX_LOCAL ? *enclosing_job_id
                                                  : !strcmp(job_id, enclosing_job_id);
    if (*job_id && !is_step && getpid() == client_pid)
        close_job(argc, argv, "client", job_id, getenv("SLURM_HET_SIZE"), environ);
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    if (is_client()) {
        read_job_id_variable(enclosing_job_id);
        client_pid = getpid();
    }
    spank_option_register(spank, &flag);
    return 0;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    if (has_flag && is_client())
        spank_job_control_setenv(spank, "GPU_METRICS", spec, 1);
    return 0;
}

int slurm_spank_local_user_init(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    /* Called for each component; the first is the job's own id. */
    if (!*srun_job_id)
        read_job_id(spank, srun_job_id);
    return 0;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    char job_id[ID_SIZE] = "";

    if (spank_context() == S_CTX_REMOTE)
        read_job_id(spank, job_id);
    if (*job_id)
        hint_at_untold_gpus(spank, job_id);
    if (wants_report && is_client())
        close_client_job(argc, argv);
    else if (wants_report && spank_context() == S_CTX_REMOTE)
        close_batch_job(spank, argc, argv);
    return 0;
}
