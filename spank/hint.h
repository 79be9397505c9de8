#ifndef GPU_METRICS_HINT_H
#define GPU_METRICS_HINT_H

#include <slurm/spank.h>

/* In slurmstepd: tells the Epilog if this step had GPUs of which the Prolog was not told. */
__attribute__((visibility("hidden"))) void hint_at_untold_gpus(spank_t spank, const char *job_id);

#endif
