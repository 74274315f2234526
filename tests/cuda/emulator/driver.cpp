// A stand-in for libcuda, which NVIDIA's own bindings load. It runs the kernels' source on the CPU.
//
// A stream does nothing until it is waited for, so work on the wrong stream, a missing wait, and memory that
// is let go too early all show. Fresh memory holds junk, and the host cannot touch the device's.
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "builtins.h"
#include "device_memory.h"
#include "kernels.cu"

namespace {

enum Result { SUCCESS = 0, INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600 };
enum Kind { PAGEABLE, DEVICE, PINNED };

typedef std::function<void()> Work;

struct Kernel {
    unsigned threads;
    std::function<Work(void **)> bind;  // empty if an argument is out of a GPU's reach
    u64 launches = 0;
};

// A place in a stream.
struct Event {
    u64 stream;
    std::shared_ptr<bool> is_reached;
};

std::recursive_mutex mutex;
typedef std::lock_guard<std::recursive_mutex> Lock;
std::map<u64, std::pair<u64, Kind>> allocations;
std::map<u64, std::deque<Work>> streams;
thread_local int contexts;
u64 bytes_copied, waits, pageable_uploads;

Kind kind_at(u64 address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return PAGEABLE;
    --after;
    return address < after->first + after->second.first ? after->second.second : PAGEABLE;
}

template <typename... Arguments, size_t... I>
Work with_arguments(void (*function)(Arguments...), void **given, std::index_sequence<I...>) {
    static_assert(((sizeof(Arguments) == 8) && ...), "the launch code passes 64-bit arguments only");
    std::vector<u64> values = {*static_cast<u64 *>(given[I])...};
    if (((std::is_pointer_v<Arguments> && values[I] && kind_at(values[I]) == PAGEABLE) || ...)) return nullptr;
    return [=] { function(Arguments(values[I])...); };
}

template <typename... Arguments> Kernel kernel_of(void (*function)(Arguments...), unsigned threads) {
    return {threads, [=](void **given) { return with_arguments(function, given, std::index_sequence_for<Arguments...>()); }};
}

#define KERNEL(name, threads) {#name, kernel_of(name, threads)}
std::map<std::string, Kernel> kernels = {
    KERNEL(count_top_bytes, THREADS), KERNEL(hans_encode_2, THREADS),   KERNEL(hans_encode_4, THREADS),
    KERNEL(hans_decode, THREADS),     KERNEL(decode_segments, THREADS), KERNEL(copy_runs, THREADS),
    KERNEL(copy_strided, THREADS),    KERNEL(plan_segments, THREADS),   KERNEL(encode_with_teams, TEAM),
    KERNEL(join_segments, TEAM),      KERNEL(decode_with_teams, TEAM),  KERNEL(check_teams, THREADS),
    KERNEL(plan_operator, THREADS),   KERNEL(place_segments, THREADS),  KERNEL(seal_header, THREADS),
    KERNEL(locate_segments, THREADS)};

void run_until(u64 stream, const bool &is_reached) {
    Lock lock(mutex);
    if (streams[stream].empty()) return;
    device_memory::enter();
    while (!is_reached && !streams[stream].empty()) {
        Work work = std::move(streams[stream].front());
        streams[stream].pop_front();
        work();
    }
    device_memory::leave();
}

}  // namespace

// For the stand-ins of torch and CuPy, and for tests.
extern "C" {

void *emulator_allocate(u64 size, int kind) {
    Lock lock(mutex);
    constexpr int JUNK = 0xA5;
    void *data = nullptr;
    if (kind == DEVICE) data = device_memory::allocate(size, JUNK);
    else if (!posix_memalign(&data, 256, size)) memset(data, JUNK, size);
    if (data) allocations[u64(data)] = {size, Kind(kind)};
    return data;
}

void emulator_free(void *data) {
    Lock lock(mutex);
    allocations.erase(u64(data));
    device_memory::holds(data) ? device_memory::release(data) : free(data);
}

// As the frameworks' pools do: the stream that memory was taken for may go on using it.
void emulator_free_in_order(void *data, u64 stream) {
    Lock lock(mutex);
    if (streams[stream].empty()) return emulator_free(data);
    streams[stream].push_back([=] { emulator_free(data); });
}

// Between these, the caller acts as the device.
void emulator_enter_device() {
    Lock lock(mutex);
    device_memory::enter();
}

void emulator_leave_device() {
    Lock lock(mutex);
    device_memory::leave();
}

int emulator_kind(u64 address) {
    Lock lock(mutex);
    return kind_at(address);
}

void emulator_copy(void *to, const void *from, u64 size, u64 stream) {
    Lock lock(mutex);
    if (size) streams[stream].push_back([=] { memcpy(to, from, size); });
}

// Lets a stream catch up, which is not counted as a wait.
void emulator_synchronize(u64 stream) { run_until(stream, false); }

u64 emulator_waits() { return waits; }
u64 emulator_pageable_uploads() { return pageable_uploads; }
u64 emulator_launches(const char *kernel) { return kernels.at(kernel).launches; }
u64 emulator_bytes_copied() { return bytes_copied; }
void emulator_break(int is_broken) { is_faulty = is_broken; }
}

// The driver's interface.
extern "C" {

int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }
int cuGetExportTable(const void **, const void *) { return NOT_FOUND; }  // NVRTC asks, for its cache
int cuDeviceGetCount(int *count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int *device, int index) { return *device = index, SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int) { return *context = &kernels, SUCCESS; }
int cuCtxPushCurrent(void *context) { return context == &kernels ? (contexts++, SUCCESS) : INVALID_CONTEXT; }
int cuCtxPopCurrent(void **context) { return *context = &kernels, contexts-- ? SUCCESS : INVALID_CONTEXT; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
    enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
    *value = attribute == CAPABILITY_MAJOR ? 9 : 0;
    return attribute == CAPABILITY_MAJOR || attribute == CAPABILITY_MINOR ? SUCCESS : INVALID_VALUE;
}

int cuModuleLoadData(void **module, const void *image) {
    *module = &kernels;
    return !contexts ? INVALID_CONTEXT : memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : SUCCESS;
}

int cuModuleGetFunction(Kernel **function, void *, const char *name) {
    return kernels.count(name) ? (*function = &kernels.at(name), SUCCESS) : NOT_FOUND;
}

int cuLaunchKernel(Kernel *kernel, unsigned count, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                   u64 stream, void **arguments, void **) {
    Lock lock(mutex);
    Work body = kernel->bind(arguments);
    if (!contexts) return INVALID_CONTEXT;
    if (!body || !count || threads != kernel->threads) return INVALID_VALUE;
    kernel->launches++;
    streams[stream].push_back([=] { blocks::run_grid(body, count, threads); });
    return SUCCESS;
}

int cuMemcpyAsync(void *to, const void *from, u64 size, u64 stream) {
    Lock lock(mutex);
    if (!contexts) return INVALID_CONTEXT;
    bytes_copied += size;
    pageable_uploads += kind_at(u64(from)) == PAGEABLE;  // the driver may block for these
    waits += kind_at(u64(to)) == PAGEABLE;               // and does for these
    return emulator_copy(to, from, size, stream), SUCCESS;
}

int cuStreamSynchronize(u64 stream) {
    Lock lock(mutex);
    return contexts ? (waits++, emulator_synchronize(stream), SUCCESS) : INVALID_CONTEXT;
}

int cuEventCreate(Event **event, unsigned) { return contexts ? (*event = new Event, SUCCESS) : INVALID_CONTEXT; }
int cuEventDestroy(Event *event) { return delete event, SUCCESS; }

int cuEventRecord(Event *event, u64 stream) {
    Lock lock(mutex);
    auto is_reached = std::make_shared<bool>(streams[stream].empty());
    *event = {stream, is_reached};
    if (!*is_reached) streams[stream].push_back([=] { *is_reached = true; });
    return contexts ? SUCCESS : INVALID_CONTEXT;
}

int cuEventQuery(Event *event) {
    Lock lock(mutex);
    return *event->is_reached ? SUCCESS : NOT_READY;
}

int cuEventSynchronize(Event *event) {
    Lock lock(mutex);
    return waits++, run_until(event->stream, *event->is_reached), SUCCESS;
}

int cuStreamWaitEvent(u64 stream, Event *event, unsigned) {
    Lock lock(mutex);
    streams[stream].push_back([awaited = *event] { run_until(awaited.stream, *awaited.is_reached); });
    return contexts ? SUCCESS : INVALID_CONTEXT;
}

int cuPointerGetAttribute(u64 *value, int attribute, u64 address) {
    enum { DEVICE_POINTER = 3 };
    return attribute == DEVICE_POINTER && emulator_kind(address) != PAGEABLE ? (*value = address, SUCCESS) : INVALID_VALUE;
}

int cuGetProcAddress_v2(const char *name, void **address, int, u64, int *status) {
#define ENTRY(function) {#function, reinterpret_cast<void *>(function)}
    static const std::map<std::string, void *> entries = {
        ENTRY(cuInit),           ENTRY(cuDriverGetVersion),   ENTRY(cuDeviceGetCount),
        ENTRY(cuDeviceGet),      ENTRY(cuDeviceGetAttribute), ENTRY(cuDevicePrimaryCtxRetain),
        ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent),      ENTRY(cuModuleLoadData),
        ENTRY(cuLaunchKernel),   ENTRY(cuModuleGetFunction),  ENTRY(cuStreamSynchronize),
        ENTRY(cuMemcpyAsync),    ENTRY(cuPointerGetAttribute), ENTRY(cuStreamWaitEvent),
        ENTRY(cuEventCreate),    ENTRY(cuEventDestroy),       ENTRY(cuEventRecord),
        ENTRY(cuEventQuery),     ENTRY(cuEventSynchronize)};
    *address = entries.count(name) ? entries.at(name) : nullptr;
    if (status) *status = !*address;
    return SUCCESS;
}
}
