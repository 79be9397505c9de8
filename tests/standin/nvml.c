/* A stand-in libnvidia-ml.so.1 with a known true load, for the real pynvml to load.
 *
 * It reads $NVML_STANDIN_DIR, or /run/nvml-standin; see __init__.py for the files.
 * With -DFROZEN it reads them once, and so costs next to nothing: for benchmarks.
 * With -DOLD_DRIVER it lacks the symbols that a 470 driver lacks.
 */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef FROZEN
#define FROZEN 0
#endif
#define MIB (1024ULL * 1024)
#define RESERVE_MIB 512
#define IDLE_W 100.0
#define BUSY_W 400.0
#define UTIL_SLOTS 71
/* As recorded on an A100. */
#define UTIL_PERIOD_S 0.2023
#define POWER_SLOTS 120
#define POWER_PERIOD_S 0.02
#define ENERGY_STEP_S 0.1
#define LINKS 4
#define CHANNELS 3
#define LINK_KIB_PER_BUSY_S 1e6
#define DRIVER_LOADED_AT 1.7e9
#define MAX_GPUS 128
#define MIG_SLOTS 7
#define MAX_PROCESSES 128

struct nvmlDevice_st {
    unsigned minor, bus, total_mib;
    char uuid[96], traits[256], name[96];
    struct nvmlDevice_st *parent;
    unsigned slot; /* of a slice */
};

struct nvmlEventSet_st {
    nvmlDevice_t gpu;
    unsigned long long types;
    double seen_until;
    unsigned told;
};

struct load {
    double start, duty, period_s, mem_mib;
    double effort, traffic; /* while a kernel runs: shares of the busy power and of memory's time */
};

/* What to count of the time with a kernel running. */
enum weight { TIME, EFFORT, TRAFFIC };

/* Its kind is c for compute, g for graphics, m for an MPS client and s for their server. */
struct process {
    unsigned minor, slot, pid;
    char kind;
};

static struct nvmlDevice_st gpus[MAX_GPUS], slices[MAX_GPUS][MIG_SLOTS];
static unsigned gpu_count, sessions;
static int device_files[MAX_GPUS];
static double boot_time, skipped_s;

/* The load keeps the true time where a test has stepped the C library's clock. */
static double true_clock_s(clockid_t clock)
{
    struct timespec t;
    if (FROZEN)
        clock_gettime(clock, &t);
    else
        syscall(SYS_clock_gettime, clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* Not NVML's: the epoch time of a test that runs the sampler in its own process. 0 is real time. */
double standin_test_time;

static double now(void)
{
    return standin_test_time ? standin_test_time : true_clock_s(CLOCK_REALTIME) + skipped_s;
}

static double uptime_s(void)
{
    return standin_test_time ? standin_test_time - DRIVER_LOADED_AT : true_clock_s(CLOCK_BOOTTIME);
}

static void take_time(double seconds)
{
    if (standin_test_time)
        standin_test_time += seconds;
    else
        usleep(seconds * 1e6);
}

/* Not NVML's: lets a benchmark live through days in moments. */
void standin_skip(double seconds) { skipped_s += seconds; }

#define PATH_OF(name, path) \
    char path[4096];        \
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_STANDIN_DIR") ?: "/run/nvml-standin", name)

static FILE *open_file(const char *name, const char *mode)
{
    PATH_OF(name, path);
    return fopen(path, mode);
}

/* On a test's clock the files change only as time passes, so each is read once at an instant. */
static FILE *open_input(const char *name)
{
    static struct {
        char name[32], text[4096];
        size_t size;
    } kept[32];
    static double instant;
    static unsigned count;
    if (instant != standin_test_time)
        instant = standin_test_time, count = 0;
    for (unsigned i = 0; instant && i < sizeof kept / sizeof *kept; i++) {
        if (i == count) {
            FILE *file = open_file(name, "r");
            if (!file)
                return NULL;
            snprintf(kept[i].name, sizeof kept[i].name, "%s", name);
            kept[i].size = fread(kept[i].text, 1, sizeof kept[i].text, file);
            count++;
            fclose(file);
            assert(kept[i].size < sizeof kept[i].text);
        }
        if (!strcmp(kept[i].name, name))
            return fmemopen(kept[i].text, kept[i].size, "r");
    }
    return open_file(name, "r");
}

/* NVML neither counts nor numbers a GPU that the device cgroup denies. */
static int is_denied(unsigned minor)
{
    static char known[MAX_GPUS], denied[MAX_GPUS];
    if (!known[minor]) {
        char path[32];
        snprintf(path, sizeof path, "/dev/nvidia%u", minor);
        denied[minor] = access(path, R_OK) && errno == EPERM;
        known[minor] = 1;
    }
    return denied[minor];
}

/* Read at each call, so that a test can break a GPU under a running sampler. */
static int read_gpus(void)
{
    if (FROZEN && gpu_count)
        return 1;
    FILE *file = open_input("gpus");
    if (!file)
        return 0;
    unsigned count = 0;
    struct nvmlDevice_st g = {0};
    while (count < MAX_GPUS && fscanf(file, "%u %u %u %95s %255s %95[^\n]", &g.minor, &g.bus,
                                      &g.total_mib, g.uuid, g.traits, g.name) == 6)
        if (!is_denied(g.minor))
            gpus[count++] = g;
    gpu_count = count;
    fclose(file);
    return 1;
}

/* A trait's value: 0 when it is absent, 1 when it has no "=". */
static double trait(nvmlDevice_t g, const char *name)
{
    char key[64];
    if (!strstr((g->parent ? g->parent : g)->traits, name))
        return 0;
    int length = snprintf(key, sizeof key, ",%s", name);
    const char *found = strstr((g->parent ? g->parent : g)->traits, key);
    return !found ? 0 : found[length] == '=' ? atof(found + length + 1) : 1;
}

static double busy_since_start(const struct load *l, double t, enum weight weight)
{
    double cycles = floor((t - l->start) / l->period_s), on_s = l->duty * l->period_s;
    double busy_s = cycles * on_s + fmin(t - l->start - cycles * l->period_s, on_s);
    return busy_s * (weight == EFFORT ? l->effort : weight == TRAFFIC ? l->traffic : 1);
}

struct loads {
    struct stat of_file;
    struct load *lines;
    unsigned count;
};

/* A program that logs each kernel makes a long file, so the last one read is kept until it grows. */
static const struct loads *read_loads(nvmlDevice_t g, unsigned pid)
{
    static __thread struct loads kept[2];
    struct loads *loads = &kept[!!pid];
    struct stat is = {0}, *was = &loads->of_file;
    char name[32], line[256];
    snprintf(name, sizeof name, pid ? "load.%u.%u" : "load.%u", g->minor, pid);
    PATH_OF(name, path);
    if (!standin_test_time && !stat(path, &is) && is.st_ino == was->st_ino &&
        is.st_size == was->st_size && !memcmp(&is.st_mtim, &was->st_mtim, sizeof is.st_mtim))
        return loads;
    *was = is;
    loads->count = 0;
    FILE *file = open_input(name);
    while (file && fgets(line, sizeof line, file)) {
        struct load l = {.effort = 1, .traffic = 0.4};
        if (sscanf(line, "%lf %lf %lf %lf %lf %lf", &l.start, &l.duty, &l.period_s, &l.mem_mib,
                   &l.effort, &l.traffic) < 4)
            break;
        if (loads->count % 256 == 0)
            loads->lines = realloc(loads->lines, (loads->count + 256) * sizeof l);
        loads->lines[loads->count++] = l;
    }
    if (file)
        fclose(file);
    return loads;
}

/* Seconds with a kernel running up to time t, and the memory held at t. Pid 0 is nobody's load. */
static double busy_in_process(nvmlDevice_t g, unsigned pid, double t, double *mem_mib,
                              enum weight weight)
{
    /* Frozen, a GPU has one load of nobody's, and one of a process. */
    static struct load frozen[MAX_GPUS][2];
    struct load current = {DRIVER_LOADED_AT, 0, 1, 0}, *kept = &frozen[g->minor][!!pid];
    double busy_s = 0;
    if (FROZEN && kept->period_s) {
        current = *kept;
    } else {
        const struct loads *loads = read_loads(g, pid);
        for (unsigned i = 0; i < loads->count && (FROZEN || loads->lines[i].start <= t); i++) {
            busy_s += busy_since_start(&current, loads->lines[i].start, weight);
            current = loads->lines[i];
        }
    }
    *kept = current;
    if (mem_mib)
        *mem_mib = current.mem_mib;
    return busy_s + busy_since_start(&current, t, weight);
}

static unsigned read_processes(nvmlDevice_t g, struct process *found)
{
    static struct process frozen[MAX_GPUS];
    if (FROZEN && frozen[g->minor].pid)
        return *found = frozen[g->minor], 1;
    FILE *file = open_input("processes");
    unsigned count = 0;
    struct process p;
    while (file && count < MAX_PROCESSES &&
           fscanf(file, "%u %u %u %c", &p.minor, &p.slot, &p.pid, &p.kind) == 4)
        if (p.minor == g->minor && (!g->parent || p.slot == g->slot))
            frozen[g->minor] = found[count++] = p;
    if (file)
        fclose(file);
    return count;
}

/* The processes take turns, so their times add up. */
static double weighted_until(nvmlDevice_t g, double t, double *mem_mib, enum weight weight)
{
    struct process processes[MAX_PROCESSES];
    double all_mib, own_mib, busy_s = busy_in_process(g, 0, t, &all_mib, weight);
    for (unsigned i = read_processes(g, processes); i--; all_mib += own_mib)
        busy_s += busy_in_process(g, processes[i].pid, t, &own_mib, weight);
    if (mem_mib)
        *mem_mib = all_mib;
    return busy_s;
}

static double busy_until(nvmlDevice_t g, double t, double *mem_mib)
{
    return weighted_until(g, t, mem_mib, TIME);
}

static double weighted_share(nvmlDevice_t g, double end, double span_s, enum weight weight)
{
    double before_s = weighted_until(g, end - span_s, NULL, weight);
    return (weighted_until(g, end, NULL, weight) - before_s) / span_s;
}

static double busy_share(nvmlDevice_t g, double end, double span_s)
{
    return weighted_share(g, end, span_s, TIME);
}

static double power_w(nvmlDevice_t g, double end, double span_s)
{
    return IDLE_W + (BUSY_W - IDLE_W) * weighted_share(g, end, span_s, EFFORT);
}

static void trace(const char *function, unsigned minor)
{
    FILE *calls = getenv("NVML_STANDIN_TRACE") ? open_file("calls", "a") : NULL;
    if (calls) {
        fprintf(calls, "%s %u\n", function, minor);
        fclose(calls);
    }
}

/* O_PATH shows in /proc as an open GPU does, and reaches no driver. */
static void attach(nvmlDevice_t g)
{
    if (g->minor < MAX_GPUS && !device_files[g->minor]) {
        char path[32];
        snprintf(path, sizeof path, "/dev/nvidia%u", g->minor);
        device_files[g->minor] = open(path, O_PATH);
        trace("attach", g->minor);
    }
}

/* The trait "error=N" fails every call with that code. */
static nvmlReturn_t enter(nvmlDevice_t g, const char *function)
{
    trace(function, g->minor);
    attach(g);
    read_gpus();
    while (trait(g, "hang"))
        pause();
    while (trait(g, "stall") && read_gpus())
        usleep(50000);
    return trait(g, "lost") ? NVML_ERROR_GPU_IS_LOST : (nvmlReturn_t)trait(g, "error");
}

#define ENTER(g, unsupported)                    \
    do {                                         \
        nvmlReturn_t error = enter(g, __func__); \
        if (error)                               \
            return error;                        \
        if (unsupported)                         \
            return NVML_ERROR_NOT_SUPPORTED;     \
    } while (0)

#define GETTER(function, type, unsupported, value)   \
    nvmlReturn_t function(nvmlDevice_t g, type *out) \
    {                                                \
        ENTER(g, unsupported);                       \
        *out = (value);                              \
        return NVML_SUCCESS;                         \
    }

/* Life cycle and identity. The first GPU's traits speak for the driver. */

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    boot_time = floor(now() - uptime_s());
    if (!read_gpus())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    while (gpu_count && trait(gpus, "stuck-at-init"))
        pause();
    if (gpu_count && trait(gpus, "mismatch"))
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    if (!sessions++) {
        trace("start", 0);
        if (gpu_count && trait(gpus, "slow-start"))
            take_time(trait(gpus, "slow-start"));
    }
    for (nvmlDevice_t g = gpus; g < gpus + gpu_count && !(flags & NVML_INIT_FLAG_NO_ATTACH); g++)
        attach(g);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown(void)
{
    if (sessions && !--sessions)
        for (unsigned minor = 0; minor < MAX_GPUS; minor++)
            if (device_files[minor]) {
                if (device_files[minor] > 0)
                    close(device_files[minor]);
                device_files[minor] = 0;
            }
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t error) { return "stand-in error"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = gpu_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out)
{
    if (index >= gpu_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *out = &gpus[index];
    return enter(*out, __func__);
}

/* A card with the trait "mig" has two slices of 3/7, at indexes 0 and 2. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t g, unsigned index, nvmlDevice_t *out)
{
    if (!trait(g, "mig") || (index != 0 && index != 2))
        return NVML_ERROR_NOT_FOUND;
    nvmlDevice_t slice = &slices[g - gpus][index];
    *slice = *g;
    slice->parent = g;
    slice->slot = index;
    slice->total_mib = g->total_mib / 2;
    snprintf(slice->uuid, sizeof slice->uuid, "MIG-%u%.80s", index, g->uuid + 5);
    snprintf(slice->name, sizeof slice->name, "%.80s MIG 3g.40gb", g->name);
    *out = slice;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *out)
{
    unsigned domain, bus;
    if (sscanf(bus_id, "%x:%x:", &domain, &bus) != 2)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlDevice_t g = gpus; g < gpus + gpu_count; g++)
        if (g->bus == bus)
            return enter(*out = g, __func__);
    return NVML_ERROR_NOT_FOUND;
}

/* At its worst, as nvml.h allows: it opens every GPU, and fails if any is lost. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out)
{
    for (nvmlDevice_t g = gpus; g < gpus + gpu_count; g++) {
        attach(g);
        if (trait(g, "lost"))
            return NVML_ERROR_GPU_IS_LOST;
    }
    for (nvmlDevice_t g = gpus; g < gpus + gpu_count; g++) {
        if (!strcmp(g->uuid, uuid))
            return enter(*out = g, __func__);
        for (unsigned i = 0; i < MIG_SLOTS; i++)
            if (!nvmlDeviceGetMigDeviceHandleByIndex(g, i, out) && !strcmp((*out)->uuid, uuid))
                return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t g, char *uuid, unsigned size)
{
    ENTER(g, 0);
    snprintf(uuid, size, "%s", g->uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t g, char *name, unsigned size)
{
    ENTER(g, 0);
    snprintf(name, size, "%s", trait(g, "garbled-name") ? "\xf8\x95\xa0" : g->name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t g, char *serial, unsigned size)
{
    ENTER(g, g->parent);
    snprintf(serial, size, "1320%09u", g->minor);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t g, char *version, unsigned size)
{
    ENTER(g, g->parent);
    snprintf(version, size, "92.00.36.00.10");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t g, nvmlPciInfo_t *pci)
{
    ENTER(g, 0);
    *pci = (nvmlPciInfo_t){.bus = g->bus};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", g->bus);
    return NVML_SUCCESS;
}

static double driver_version(void)
{
#ifdef OLD_DRIVER
    return 470.82;
#else
    return trait(gpus, "driver") ? trait(gpus, "driver") : 580.95;
#endif
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "%.2f.05", driver_version());
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t g, unsigned *current, unsigned *pending)
{
    ENTER(g, g->parent);
    *current = *pending = !!trait(g, "mig");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t g, int *major, int *minor)
{
    *major = trait(g, "hopper") ? 9 : 8;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t g, nvmlClockType_t clock, unsigned *mhz)
{
    *mhz = clock == NVML_CLOCK_MEM ? 1593 : 1410;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t g, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t since, unsigned long long *count)
{
    *count = 17;
    return NVML_SUCCESS;
}

/* Only Windows has one. */
nvmlReturn_t nvmlDeviceGetDriverModel_v2(nvmlDevice_t g, nvmlDriverModel_t *current,
                                         nvmlDriverModel_t *pending)
{
    return NVML_ERROR_NOT_SUPPORTED;
}

GETTER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, 0, trait(g, "compute-mode"))
GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, g->parent, 3)
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, g->parent, 4)
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, g->parent, 6)
GETTER(nvmlDeviceGetDisplayActive, nvmlEnableState_t, 0, NVML_FEATURE_DISABLED)
GETTER(nvmlDeviceGetDisplayMode, nvmlEnableState_t, 0, NVML_FEATURE_DISABLED)
GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, 0, !trait(g, "no-persistence"))
GETTER(nvmlDeviceGetNumaNodeId, unsigned, !trait(g, "page-cache"), 1)
GETTER(nvmlDeviceGetPerformanceState, nvmlPstates_t, 0, NVML_PSTATE_0)
GETTER(nvmlDeviceGetIndex, unsigned, 0, (g->parent ? g->parent : g) - gpus)
GETTER(nvmlDeviceIsMigDeviceHandle, unsigned, 0, !!g->parent)
GETTER(nvmlDeviceGetMinorNumber, unsigned, g->parent, g->minor)
GETTER(nvmlDeviceGetMaxMigDeviceCount, unsigned, 0, trait(g, "mig") ? MIG_SLOTS : 0)
GETTER(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, nvmlDevice_t, !g->parent, g->parent)
GETTER(nvmlDeviceGetAttributes_v2, nvmlDeviceAttributes_t, !g->parent,
       ((nvmlDeviceAttributes_t){.gpuInstanceSliceCount = 3,
                                 .computeInstanceSliceCount = trait(g, "split-instance") ? 1 : 3}))
GETTER(nvmlDeviceGetGpuInstanceId, unsigned, !g->parent, g->slot + 1)
GETTER(nvmlDeviceGetComputeInstanceId, unsigned, !g->parent, 0)

/* Utilization */

static unsigned util_pct(nvmlDevice_t g, double end, int of_memory)
{
    if (trait(g, "dead-samples"))
        return 0;
    return lround(fmin(weighted_share(g, end, UTIL_PERIOD_S, of_memory ? TRAFFIC : TIME), 1) * 100);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t g, nvmlUtilization_t *rates)
{
    ENTER(g, trait(g, "mig"));
    double end = floor(now() / UTIL_PERIOD_S) * UTIL_PERIOD_S;
    *rates = (nvmlUtilization_t){.gpu = util_pct(g, end, 0), .memory = util_pct(g, end, 1)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t g, nvmlSamplingType_t kind,
                                  unsigned long long cursor_us, nvmlValueType_t *type,
                                  unsigned *count, nvmlSample_t *samples)
{
    int of_power = kind == NVML_TOTAL_POWER_SAMPLES;
    int of_memory = kind == NVML_MEMORY_UTILIZATION_SAMPLES;
    ENTER(g, trait(g, "no-samples") || trait(g, "mig") ||
                 !(of_power || of_memory || kind == NVML_GPU_UTILIZATION_SAMPLES));
    double period_s = of_power ? POWER_PERIOD_S : UTIL_PERIOD_S;
    double stamp_origin = trait(g, "epoch-stamps") ? 0 : boot_time;
    long long slots = of_power ? POWER_SLOTS : UTIL_SLOTS, newest = floor(now() / period_s);
    unsigned filled = 0;

    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) {
        *count = slots;
        return NVML_SUCCESS;
    }
    /* In slot order, which is not time order once the ring has wrapped. */
    for (long long slot = 0; slot < slots && filled < *count; slot++) {
        long long tick = newest - (newest - slot) % slots;
        double end = tick * period_s;
        nvmlSample_t sample = {.timeStamp = (end - stamp_origin) * 1e6};
        if (sample.timeStamp <= cursor_us || (trait(g, "missing") && tick % 7 == 0))
            continue;
        sample.sampleValue.uiVal =
            of_power ? power_w(g, end, period_s) * 1000 : util_pct(g, end, of_memory);
        if (trait(g, "quiet-when-idle") && !sample.sampleValue.uiVal)
            continue;
        if (trait(g, "garbage") && tick % 11 == 0)
            sample.sampleValue.uiVal = 0xFFFFFFFF;
        if (trait(g, "garbage") && tick % 13 == 0)
            sample.timeStamp = tick % 2 ? 0 : 1ULL << 62;
        samples[filled++] = sample;
    }
    *count = filled;
    return filled ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

/* The trait "encoder=PCT" and its like keep an engine that busy while any memory is held. */
static double engine_pct(nvmlDevice_t g, const char *engine)
{
    double mem_mib = 0;
    if (trait(g, engine))
        busy_until(g, now(), &mem_mib);
    return mem_mib ? trait(g, engine) : 0;
}

#define ENGINE(function, engine)                                              \
    nvmlReturn_t function(nvmlDevice_t g, unsigned *pct, unsigned *period_us) \
    {                                                                         \
        ENTER(g, trait(g, "mig"));                                            \
        *pct = engine_pct(g, engine);                                         \
        *period_us = UTIL_PERIOD_S * 1e6;                                     \
        return NVML_SUCCESS;                                                  \
    }

ENGINE(nvmlDeviceGetEncoderUtilization, "encoder")
ENGINE(nvmlDeviceGetDecoderUtilization, "decoder")
#ifndef OLD_DRIVER
ENGINE(nvmlDeviceGetJpgUtilization, "jpeg")
ENGINE(nvmlDeviceGetOfaUtilization, "optical-flow")
#endif

/* Memory. With "page-cache=MIB" the GPU is a NUMA node, of which the system uses that much. */

static unsigned long long used_bytes(nvmlDevice_t g)
{
    double mem_mib;
    busy_until(g, now(), &mem_mib);
    if (trait(g, "blind-memory"))
        return 0;
    return trait(g, "wild-gauges") ? ~0ULL / 2 : (mem_mib + trait(g, "page-cache")) * MIB;
}

GETTER(nvmlDeviceGetMemoryInfo, nvmlMemory_t, trait(g, "no-memory"),
       ((nvmlMemory_t){.total = g->total_mib * MIB,
                       .used = used_bytes(g) + RESERVE_MIB * MIB,
                       .free = (g->total_mib - RESERVE_MIB) * MIB - used_bytes(g)}))

/* Power, temperature and clocks */

/* So that a test's load can wait until it is watched. */
static void announce_reader(void)
{
    static int is_announced;
    char name[32];
    if (is_announced)
        return;
    is_announced = 1;
    snprintf(name, sizeof name, "reader.%d", getpid());
    FILE *file = open_file(name, "w");
    if (file)
        fclose(file);
}

static unsigned long long energy_mj(nvmlDevice_t g)
{
    if (!FROZEN)
        announce_reader();
    double since = fmax(trait(g, "restart"), DRIVER_LOADED_AT);
    double end = floor(now() / ENERGY_STEP_S) * ENERGY_STEP_S;
    if (trait(g, "stuck-energy"))
        return 123456;
    double factor = trait(g, "energy-factor") ? trait(g, "energy-factor") : 1;
    return end > since ? factor * power_w(g, end, end - since) * (end - since) * 1000 : 0;
}

/* A second's mean, or as on an A100 and older GPUs that of a moment. */
static unsigned power_mw(nvmlDevice_t g)
{
    if (trait(g, "wild-gauges"))
        return 0xFFFFFFFF;
    if (trait(g, "stuck-power"))
        return trait(g, "stuck-power") * 1000;
    return lround(power_w(g, now(), trait(g, "instant-power") ? 0.025 : 1) * 1000);
}

static unsigned temperature_c(nvmlDevice_t g)
{
    return trait(g, "wild-gauges") ? 65535 : lround(30 + 40 * busy_share(g, now(), 1));
}

static unsigned long long clock_reasons(nvmlDevice_t g)
{
    unsigned long long mask = 0;
    if (trait(g, "power-brake"))
        mask |= nvmlClocksThrottleReasonHwPowerBrakeSlowdown | nvmlClocksThrottleReasonHwSlowdown;
    if (trait(g, "too-hot"))
        mask |= nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonHwSlowdown;
    if (trait(g, "slowed"))
        mask |= nvmlClocksThrottleReasonHwSlowdown;
    if (busy_share(g, now(), 0.001) < 0.5)
        return mask | nvmlClocksEventReasonGpuIdle;
    return mask | (trait(g, "power-capped") ? nvmlClocksEventReasonSwPowerCap : 0);
}

GETTER(nvmlDeviceGetTotalEnergyConsumption, unsigned long long,
       g->parent || trait(g, "no-energy"), energy_mj(g))
GETTER(nvmlDeviceGetPowerUsage, unsigned, g->parent, power_mw(g))
GETTER(nvmlDeviceGetFanSpeed, unsigned, !trait(g, "fan"), trait(g, "fan"))
GETTER(nvmlDeviceGetPowerManagementLimit, unsigned, g->parent, BUSY_W * 1000)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, g->parent, BUSY_W * 1000)
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, g->parent, clock_reasons(g))

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t g, nvmlTemperatureSensors_t s, unsigned *out)
{
    ENTER(g, g->parent);
    *out = temperature_c(g);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t g, nvmlClockType_t clock, unsigned *mhz)
{
    ENTER(g, g->parent);
    *mhz = clock == NVML_CLOCK_MEM ? 1593 : trait(g, "sm-clock") ?: 1410;
    return NVML_SUCCESS;
}

#ifndef OLD_DRIVER
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, g->parent, clock_reasons(g))
GETTER(nvmlDeviceGetMemoryInfo_v2, nvmlMemory_v2_t, trait(g, "no-memory"),
       ((nvmlMemory_v2_t){.version = out->version,
                          .total = g->total_mib * MIB,
                          .reserved = RESERVE_MIB * MIB,
                          .used = used_bytes(g),
                          .free = (g->total_mib - RESERVE_MIB) * MIB - used_bytes(g)}))

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t g, nvmlTemperature_t *out)
{
    ENTER(g, g->parent);
    out->temperature = temperature_c(g);
    return NVML_SUCCESS;
}
#endif

/* Counters. The trait "ecc=T" adds 3 corrected errors and 1 uncorrected at time T. */

static nvmlReturn_t read_field(nvmlDevice_t g, nvmlFieldValue_t *field)
{
    double busy_s = busy_until(g, now(), NULL);
    int ecc_struck = trait(g, "ecc") && trait(g, "ecc") <= now();
    const char *disabled_by;
    double value, always_ns = (now() - DRIVER_LOADED_AT) * 1e9;
    unsigned id = field->fieldId;

    /* These three came in 575 as 251 to 253, and moved in 580.82. Their ids mean other things. */
    if (driver_version() >= 575 && driver_version() < 580.82 && id >= 251 && id <= 253)
        id += NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN - 251;
    else if (driver_version() >= 575 && driver_version() < 580.82 && id >= 269 && id <= 271)
        id = NVML_FI_DEV_PERF_POLICY_THERMAL;
    else if (driver_version() < 575 && id > 230)
        return NVML_ERROR_INVALID_ARGUMENT;

    switch (id) {
    case NVML_FI_DEV_ECC_SBE_VOL_TOTAL:
    case NVML_FI_DEV_ECC_DBE_VOL_TOTAL:
        disabled_by = "no-ecc";
        value = 17 + ecc_struck * (field->fieldId == NVML_FI_DEV_ECC_SBE_VOL_TOTAL ? 3 : 1);
        break;
    case NVML_FI_DEV_PERF_POLICY_POWER:
        disabled_by = "no-throttle-counters";
        value = 5e9 + (trait(g, "power-capped") ? busy_s * 1e9 : 0);
        /* As recorded on an RTX 2080 Super, far below its limit. */
        value += trait(g, "false-cap") ? 0.6 * always_ns : 0;
        break;
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN:
        disabled_by = "no-throttle-counters";
        value = trait(g, "too-hot") ? always_ns : 0;
        break;
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN:
        disabled_by = "no-throttle-counters";
        value = trait(g, "power-brake") ? always_ns : 0;
        break;
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
        disabled_by = "no-events";
        value = trait(g, "recovery-action");
        break;
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN:
    case NVML_FI_DEV_PERF_POLICY_THERMAL:
        disabled_by = "no-throttle-counters";
        value = 7e9;
        break;
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
        disabled_by = "no-nvlink";
        value = busy_s * LINK_KIB_PER_BUSY_S * (field->scopeId == 0xFFFFFFFF ? LINKS : 1);
        value /= field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX ? 2 : 1;
        value *= !trait(g, "still-nvlink");
        break;
    case NVML_FI_DEV_RETIRED_SBE:
    case NVML_FI_DEV_RETIRED_DBE:
        disabled_by = "hopper";
        value = field->fieldId == NVML_FI_DEV_RETIRED_SBE ? 2 : 1;
        break;
    case NVML_FI_DEV_MEMORY_TEMP:
        disabled_by = "no-memory";
        value = trait(g, "memory-temp");
        break;
    default:
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field->value.ullVal = value;
    return trait(g, disabled_by) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t g, int count, nvmlFieldValue_t *fields)
{
    ENTER(g, g->parent);
    for (int i = 0; i < count; i++)
        fields[i].nvmlReturn = read_field(g, &fields[i]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t g, nvmlPcieUtilCounter_t c, unsigned *kb_s)
{
    ENTER(g, g->parent);
    take_time(0.02);
    *kb_s = lround(busy_share(g, now(), 0.02) * (c == NVML_PCIE_UTIL_TX_BYTES ? 1e6 : 2e6));
    return NVML_SUCCESS;
}

/* Events. The trait "xid=T" raises Xid 79, or that of "code=N", at time T. With "unavailable" it
 * comes as from driver 565, in an event of another type. */

GETTER(nvmlDeviceGetSupportedEventTypes, unsigned long long, g->parent || trait(g, "no-events"),
       nvmlEventTypeXidCriticalError |
           (driver_version() >= 565 ? nvmlEventTypeGpuUnavailableError : 0))

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t g, unsigned long long types, nvmlEventSet_t set)
{
    unsigned long long supported = 0;
    nvmlDeviceGetSupportedEventTypes(g, &supported);
    ENTER(g, types & ~supported);
    *set = (struct nvmlEventSet_st){g, types, now()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms)
{
    ENTER(set->gpu, 0);
    double raised = trait(set->gpu, "xid");
    unsigned long long type = trait(set->gpu, "unavailable") ? nvmlEventTypeGpuUnavailableError
                                                             : nvmlEventTypeXidCriticalError;
    if (raised <= set->seen_until || raised > now() || !(type & set->types)) {
        if (timeout_ms)
            take_time(timeout_ms / 1e3);
        return NVML_ERROR_TIMEOUT;
    }
    /* It is told once for each of the program's channels. */
    if (++set->told % CHANNELS == 0)
        set->seen_until = raised;
    unsigned code = trait(set->gpu, "code") ? trait(set->gpu, "code") : 79;
    *event = (nvmlEventData_t){.device = set->gpu, .eventType = type, .eventData = code};
    return NVML_SUCCESS;
}

/* Processes. One is there while it holds memory. */

static nvmlReturn_t list_processes(nvmlDevice_t g, const char *kinds, unsigned *count,
                                   nvmlProcessInfo_t *out)
{
    struct process processes[MAX_PROCESSES];
    unsigned room = *count, all = read_processes(g, processes);
    double mem_mib;
    if (trait(g, "slow-lists"))
        take_time(0.015);
    *count = 0;
    for (struct process *p = processes; p < processes + all; p++) {
        busy_in_process(g, p->pid, now(), &mem_mib, TIME);
        if (!mem_mib || !strchr(kinds, p->kind) || ++*count > room)
            continue;
        int is_garbled = trait(g, "garbled-lists") && *count > 1;
        out[*count - 1] = (nvmlProcessInfo_t){
            .pid = is_garbled ? 0 : p->pid,
            .usedGpuMemory = trait(g, "no-process-memory") ? NVML_VALUE_NOT_AVAILABLE
                                                           : (long long)(mem_mib * MIB)};
    }
    return room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LISTER(function, kinds)                                                    \
    nvmlReturn_t function(nvmlDevice_t g, unsigned *count, nvmlProcessInfo_t *out) \
    {                                                                              \
        ENTER(g, 0);                                                               \
        return list_processes(g, kinds, count, out);                               \
    }

#ifdef OLD_DRIVER
LISTER(nvmlDeviceGetComputeRunningProcesses_v2, "cs")
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v2, "g")
LISTER(nvmlDeviceGetMPSComputeRunningProcesses_v2, "m")
#else
LISTER(nvmlDeviceGetComputeRunningProcesses_v3, "cs")
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v3, "g")
LISTER(nvmlDeviceGetMPSComputeRunningProcesses_v3, "m")
#endif

/* Each process's mean since the cursor. What MPS clients do is credited to their server. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t g, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long cursor_us)
{
    ENTER(g, trait(g, "mig") || trait(g, "no-process-activity"));
    struct process processes[MAX_PROCESSES];
    double end = floor(now() / UTIL_PERIOD_S) * UTIL_PERIOD_S, busy_s[MAX_PROCESSES];
    double span_s = fmin(end - cursor_us / 1e6, UTIL_SLOTS * UTIL_PERIOD_S), clients_s = 0;
    unsigned all = read_processes(g, processes), filled = 0;
    for (unsigned i = 0; i < all; i++) {
        busy_s[i] = busy_in_process(g, processes[i].pid, end, NULL, TIME) -
                    busy_in_process(g, processes[i].pid, end - span_s, NULL, TIME);
        clients_s += processes[i].kind == 'm' ? busy_s[i] : 0;
    }
    for (unsigned i = 0; i < all && span_s > 0.01; i++) {
        char kind = processes[i].kind;
        unsigned pct = lround(100 * (kind == 's' ? clients_s : busy_s[i]) / span_s);
        if (!pct || kind == 'm')
            continue;
        if (out && filled < *count)
            out[filled] = (nvmlProcessUtilizationSample_t){
                .pid = processes[i].pid, .timeStamp = end * 1e6, .smUtil = pct};
        filled++;
    }
    /* Asked for the size, it leaves room for more. */
    *count = out ? fmin(filled, *count) : MAX_PROCESSES;
    return !out ? NVML_ERROR_INSUFFICIENT_SIZE : filled ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

/* GPM, with the trait "hopper". Each figure is a multiple of the time with a kernel running. */

#ifndef OLD_DRIVER
struct nvmlGpmSample_st {
    double at, busy_s;
    nvmlDevice_t gpu;
};

GETTER(nvmlGpmQueryDeviceSupport, nvmlGpmSupport_t, 0,
       ((nvmlGpmSupport_t){.version = out->version, .isSupportedDevice = !!trait(g, "hopper")}))

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample)
{
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t g, nvmlGpmSample_t sample)
{
    ENTER(g, !trait(g, "hopper"));
    if (trait(g, "gpm-denied"))
        return NVML_ERROR_NO_PERMISSION;
    *sample = (struct nvmlGpmSample_st){now(), busy_until(g, now(), NULL), g};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t g, unsigned instance_id, nvmlGpmSample_t sample)
{
    nvmlDevice_t slice;
    if (g->parent || nvmlDeviceGetMigDeviceHandleByIndex(g, instance_id - 1, &slice))
        return NVML_ERROR_INVALID_ARGUMENT;
    return nvmlGpmSampleGet(slice, sample);
}

static double gpm_when_busy(nvmlDevice_t g, unsigned metric_id)
{
    switch (metric_id) {
    case NVML_GPM_METRIC_GRAPHICS_UTIL:
        return 100;
    case NVML_GPM_METRIC_SM_UTIL:
        return trait(g, "sms") ? trait(g, "sms") : 80;
    case NVML_GPM_METRIC_SM_OCCUPANCY:
        return 50;
    case NVML_GPM_METRIC_ANY_TENSOR_UTIL:
        return trait(g, "gpm-garbage") ? NAN : 30;
    case NVML_GPM_METRIC_DRAM_BW_UTIL:
        return 20;
    case NVML_GPM_METRIC_PCIE_TX_PER_SEC:
        return g->parent ? -1 : 1000;
    case NVML_GPM_METRIC_PCIE_RX_PER_SEC:
        return g->parent ? -1 : 3000;
    case NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC:
        return g->parent ? -1 : 8000;
    case NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC:
        return g->parent ? -1 : 4000;
    default:
        return -1;
    }
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request)
{
    nvmlGpmSample_t first = request->sample1, last = request->sample2;
    if (request->version != NVML_GPM_METRICS_GET_VERSION || last->at - first->at < 0.1)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < request->numMetrics; i++) {
        nvmlGpmMetric_t *metric = &request->metrics[i];
        double when_busy = gpm_when_busy(last->gpu, metric->metricId);
        metric->nvmlReturn = when_busy < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
        metric->value = when_busy * fmax(last->busy_s - first->busy_s, 0) / (last->at - first->at);
        if (trait(last->gpu, "dead-gpm"))
            metric->value = 0;
        if (metric->metricId == NVML_GPM_METRIC_NVDEC_1_UTIL)
            metric->nvmlReturn = NVML_SUCCESS, metric->value = engine_pct(last->gpu, "decoder");
    }
    return NVML_SUCCESS;
}
#endif
