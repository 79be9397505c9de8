/* A libnvidia-ml.so.1 that plays a recording back. replay.py writes the table that it reads.
 *
 * The recording's time begins when the process first reads a GPU's energy. A call that was not
 * recorded is not supported.
 */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_DEVICES 128
#define RING_SLOTS 72
#define WHOLE_CARD (-1)
#define GPM_POINTS 50
/* Far above the pids in use, so that no real process is taken for a recorded one. */
#define FIRST_PID 4000000

struct answer {
    char call[48];
    double at_s, took_us, *values;
    int status, count;
};

struct nvmlDevice_st {
    int card, slice, count;
    char name[96], uuid[48];
    struct answer *answers; /* in time order */
};

struct nvmlEventSet_st {
    nvmlDevice_t gpu;
    double seen_until_s;
};

struct nvmlGpmSample_st {
    nvmlDevice_t gpu;
    double at_s;
};

static struct nvmlDevice_st devices[MAX_DEVICES];
static int device_count;
static char driver_version[80];
static double start_s, began_s;

static double clock_s(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static double now(void) { return began_s ? clock_s() - began_s : 0; }

static int load(void)
{
    FILE *file = fopen(getenv("NVML_REPLAY_TABLE"), "r");
    if (!file || fscanf(file, "%79s %lf", driver_version, &start_s) != 2)
        return 0;
    for (nvmlDevice_t g = devices; g < devices + MAX_DEVICES; g++, device_count++) {
        if (fscanf(file, "%d %d %d %47s %95[^\n]", &g->card, &g->slice, &g->count, g->uuid,
                   g->name) != 5)
            break;
        g->answers = calloc(g->count, sizeof *g->answers);
        for (struct answer *a = g->answers; a < g->answers + g->count; a++) {
            if (fscanf(file, "%47s %lf %lf %d %d", a->call, &a->at_s, &a->took_us, &a->status,
                       &a->count) != 5)
                abort();
            a->values = calloc(a->count + 3, sizeof *a->values);
            for (int i = 0; i < a->count; i++)
                if (fscanf(file, "%lf", &a->values[i]) != 1)
                    abort();
        }
    }
    return !fclose(file);
}

#define EACH_ANSWER(a, g, name)                                         \
    for (struct answer *a = (g)->answers; a < (g)->answers + (g)->count; a++) \
        if (!strcmp(a->call, name))

/* The last answer by then, or else the first. */
static struct answer *answer_at(nvmlDevice_t g, const char *call, double at_s)
{
    static double nothing[3];
    static struct answer unsupported = {.status = NVML_ERROR_NOT_SUPPORTED, .values = nothing};
    struct answer *found = &unsupported;
    EACH_ANSWER (a, g, call)
        if (found == &unsupported || a->at_s <= at_s)
            found = a;
    return found;
}

static struct answer *answer_after(nvmlDevice_t g, const char *call, double at_s)
{
    EACH_ANSWER (a, g, call)
        if (a->at_s > at_s)
            return a;
    return answer_at(g, call, at_s);
}

static struct answer *ask(nvmlDevice_t g, const char *call)
{
    struct answer *a = answer_at(g, call, now());
    usleep(a->took_us);
    return a;
}

static const char *with_number(const char *call, unsigned number)
{
    static __thread char name[48];
    snprintf(name, sizeof name, "%s:%u", call, number);
    return name;
}

/* A counter grows evenly between two answers. */
static double counted(nvmlDevice_t g, const struct answer *a)
{
    double t = now();
    struct answer *next = answer_after(g, a->call, t);
    if (next->status || next->at_s <= a->at_s || t < a->at_s || next->values[0] < a->values[0])
        return a->values[0];
    return a->values[0] + (next->values[0] - a->values[0]) * (t - a->at_s) / (next->at_s - a->at_s);
}

static nvmlDevice_t device_at(int card, int slice)
{
    for (nvmlDevice_t g = devices; g < devices + device_count; g++)
        if (g->card == card && g->slice == slice)
            return g;
    return NULL;
}

#define REPLAYED(function, call, type, value)        \
    nvmlReturn_t function(nvmlDevice_t g, type *out) \
    {                                                \
        struct answer *a = ask(g, call);             \
        double *v = a->values;                       \
        if (!a->status)                              \
            *out = (value);                          \
        return a->status;                            \
    }
#define NUMBER(name, type) REPLAYED(nvmlDevice##name, #name, type, v[0])

/* Life cycle and identity */

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    if (!device_count && !load())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    usleep(start_s * 1e6);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

const char *nvmlErrorString(nvmlReturn_t error) { return "recorded error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "%s", driver_version);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = devices[device_count - 1].card + 1;
    return NVML_SUCCESS;
}

static nvmlReturn_t hand_over(nvmlDevice_t g, nvmlDevice_t *out)
{
    return !(*out = g) ? NVML_ERROR_NOT_FOUND : ask(g, "GetHandle")->status;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out)
{
    return hand_over(device_at(index, WHOLE_CARD), out);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t g, unsigned index, nvmlDevice_t *out)
{
    return hand_over(device_at(g->card, index), out);
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t g, nvmlDevice_t *out)
{
    return hand_over(device_at(g->card, WHOLE_CARD), out);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out)
{
    for (nvmlDevice_t g = devices; g < devices + device_count; g++)
        if (!strcmp(g->uuid, uuid))
            return hand_over(g, out);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t g, char *uuid, unsigned size)
{
    snprintf(uuid, size, "%s", g->uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t g, char *name, unsigned size)
{
    snprintf(name, size, "%s", g->name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t g, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.bus = g->card};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", g->card);
    return NVML_SUCCESS;
}

NUMBER(GetMinorNumber, unsigned)
NUMBER(GetPersistenceMode, nvmlEnableState_t)
NUMBER(GetNumaNodeId, unsigned)
NUMBER(GetSupportedEventTypes, unsigned long long)
NUMBER(GetMaxMigDeviceCount, unsigned)
NUMBER(GetGpuInstanceId, unsigned)
NUMBER(GetComputeInstanceId, unsigned)
REPLAYED(nvmlDeviceGetAttributes_v2, "GetAttributes", nvmlDeviceAttributes_t,
         ((nvmlDeviceAttributes_t){.gpuInstanceSliceCount = v[0],
                                   .computeInstanceSliceCount = v[1]}))

/* Gauges and counters */

NUMBER(GetPowerUsage, unsigned)
NUMBER(GetEnforcedPowerLimit, unsigned)
NUMBER(GetCurrentClocksThrottleReasons, unsigned long long)
REPLAYED(nvmlDeviceGetUtilizationRates, "GetUtilizationRates", nvmlUtilization_t,
         ((nvmlUtilization_t){.gpu = v[0], .memory = v[1]}))
REPLAYED(nvmlDeviceGetMemoryInfo, "GetMemoryInfo", nvmlMemory_t,
         ((nvmlMemory_t){.total = v[0], .used = v[1], .free = v[0] - v[1]}))
REPLAYED(nvmlDeviceGetMemoryInfo_v2, "GetMemoryInfo_v2", nvmlMemory_v2_t,
         ((nvmlMemory_v2_t){.version = out->version, .total = v[0], .used = v[1], .reserved = v[2]}))

static nvmlReturn_t number(nvmlDevice_t g, const char *call, unsigned *out)
{
    struct answer *a = ask(g, call);
    *out = a->values[0];
    return a->status;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t g, nvmlTemperatureSensors_t s, unsigned *out)
{
    return number(g, "GetTemperature", out);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t g, nvmlClockType_t clock, unsigned *mhz)
{
    return number(g, with_number("GetClockInfo", clock), mhz);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t g, nvmlClockType_t clock, unsigned *mhz)
{
    return number(g, "GetMaxClockInfo", mhz);
}

#define ENGINE(name)                                                                  \
    nvmlReturn_t nvmlDevice##name(nvmlDevice_t g, unsigned *pct, unsigned *period_us) \
    {                                                                                 \
        *period_us = answer_at(g, #name, now())->values[1];                           \
        return number(g, #name, pct);                                                 \
    }

ENGINE(GetEncoderUtilization)
ENGINE(GetDecoderUtilization)
ENGINE(GetJpgUtilization)
ENGINE(GetOfaUtilization)

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t g, unsigned long long *mj)
{
    began_s = began_s ? began_s : clock_s();
    struct answer *a = ask(g, "GetTotalEnergyConsumption");
    *mj = counted(g, a);
    return a->status;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t g, int count, nvmlFieldValue_t *fields)
{
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        struct answer *a = answer_at(g, with_number("GetFieldValues", field->fieldId), now());
        int is_state = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
        field->nvmlReturn = a->status;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = is_state ? a->values[0] : counted(g, a);
    }
    return NVML_SUCCESS;
}

/* Each sample is an answer of its own, at the time when it entered the ring. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t g, nvmlSamplingType_t kind,
                                  unsigned long long cursor_us, nvmlValueType_t *type,
                                  unsigned *count, nvmlSample_t *samples)
{
    int status = ask(g, with_number("GetSamples", kind))->status;
    if (status && status != NVML_ERROR_NOT_FOUND)
        return status;
    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples)
        return *count = RING_SLOTS, NVML_SUCCESS;
    nvmlSample_t ring[RING_SLOTS] = {0};
    const char *name = with_number("Sample", kind);
    unsigned entered = 0, filled = 0;
    double t = now();
    EACH_ANSWER (a, g, name)
        if (a->at_s <= t)
            ring[entered++ % RING_SLOTS] =
                (nvmlSample_t){.timeStamp = a->values[0], .sampleValue.uiVal = a->values[1]};
    for (unsigned slot = 0; slot < RING_SLOTS && filled < *count; slot++)
        if (ring[slot].timeStamp > cursor_us)
            samples[filled++] = ring[slot];
    *count = filled;
    return filled ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

/* Processes */

static unsigned pid_of(double number) { return number ? FIRST_PID + number : 0; }

#define LISTER(name)                                                                            \
    nvmlReturn_t nvmlDevice##name##_v3(nvmlDevice_t g, unsigned *count, nvmlProcessInfo_t *out) \
    {                                                                                           \
        struct answer *a = ask(g, #name);                                                       \
        unsigned room = *count;                                                                 \
        *count = a->count / 2;                                                                  \
        for (unsigned i = 0; i < *count && i < room; i++)                                       \
            out[i] = (nvmlProcessInfo_t){.pid = pid_of(a->values[2 * i]),                       \
                                         .usedGpuMemory = (long long)a->values[2 * i + 1]};     \
        return !a->status && room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : a->status;          \
    }

LISTER(GetComputeRunningProcesses)
LISTER(GetGraphicsRunningProcesses)
LISTER(GetMPSComputeRunningProcesses)

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t g, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long cursor_us)
{
    struct answer *a = ask(g, "GetProcessUtilization");
    unsigned room = out ? *count : 0;
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    *count = a->count / 2;
    for (unsigned i = 0; i < *count && i < room; i++)
        out[i] = (nvmlProcessUtilizationSample_t){.pid = pid_of(a->values[2 * i]),
                                                  .timeStamp = t.tv_sec * 1e6 + t.tv_nsec / 1e3,
                                                  .smUtil = a->values[2 * i + 1]};
    return !a->status && room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : a->status;
}

/* Events */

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
    *set = (struct nvmlEventSet_st){g, -1};
    return ask(g, "RegisterEvents")->status;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms)
{
    EACH_ANSWER (a, set->gpu, "EventSetWait")
        if (a->count && set->seen_until_s < a->at_s && a->at_s <= now()) {
            set->seen_until_s = a->at_s;
            *event = (nvmlEventData_t){set->gpu, a->values[0], a->values[1]};
            return NVML_SUCCESS;
        }
    return NVML_ERROR_TIMEOUT;
}

/* GPM */

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t g, nvmlGpmSupport_t *support)
{
    support->isSupportedDevice =
        answer_at(g, "GpmSampleGet", 0)->status != NVML_ERROR_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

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
    *sample = (struct nvmlGpmSample_st){g, now()};
    return ask(g, "GpmSampleGet")->status;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t card, unsigned instance_id, nvmlGpmSample_t sample)
{
    for (nvmlDevice_t g = devices; g < devices + device_count; g++)
        if (g->card == card->card && g->slice != WHOLE_CARD &&
            answer_at(g, "GetGpuInstanceId", 0)->values[0] == instance_id)
            return nvmlGpmSampleGet(g, sample);
    return NVML_ERROR_INVALID_ARGUMENT;
}

/* Each answer is a mean over the time since the one before. */
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request)
{
    nvmlGpmSample_t first = request->sample1, last = request->sample2;
    for (nvmlGpmMetric_t *m = request->metrics; m < request->metrics + request->numMetrics; m++) {
        double sum = 0, known = 0;
        for (int point = 0; point < GPM_POINTS; point++) {
            double at_s = first->at_s + (last->at_s - first->at_s) * (point + 0.5) / GPM_POINTS;
            struct answer *a = answer_after(last->gpu, "GpmMetricsGet", at_s);
            for (int i = 0; i < a->count; i += 2)
                if (a->values[i] == m->metricId)
                    sum += a->values[i + 1], known++;
        }
        m->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        m->value = known ? sum / known : 0;
    }
    return ask(last->gpu, "GpmMetricsGet")->status;
}
