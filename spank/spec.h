#ifndef GPU_METRICS_SPEC_H
#define GPU_METRICS_SPEC_H

#define MAX_SPEC_BYTES 4096
#define SPEC_FORMS "a comma list of off, interval=DURATION (1s to 10s) and, last, report=DIR"

enum spec_verdict { SPEC_INVALID, SPEC_ON, SPEC_OFF };

/* Hidden, because Slurm loads every plugin's symbols into one process. */
__attribute__((visibility("hidden"))) enum spec_verdict spec_check(const char *spec);

#endif
