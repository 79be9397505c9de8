#ifndef GPU_METRICS_CLOSING_H
#define GPU_METRICS_CLOSING_H

/* Runs `program place job_id` for a few seconds at most, and logs each line that it prints. */
__attribute__((visibility("hidden"))) void relay_closing_lines(const char *program,
                                                               const char *place,
                                                               const char *job_id,
                                                               char *const environment[]);

#endif
