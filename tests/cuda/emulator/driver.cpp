// A stand-in for libcuda, which NVIDIA's own bindings load. It runs the kernels' source on the CPU.
//
// A stream does nothing until it is synchronized, so work on the wrong stream, a missing wait, and memory that
// is let go too early all show. Fresh memory holds junk, and the host cannot touch the device's.
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "builtins.h"
#include "device_memory.h"
#include "kernels.cu"

namespace {

enum Result { SUCCESS = 0, INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
enum Kind { PAGEABLE, DEVICE, PINNED };

typedef std::function<void()> Work;
typedef std::function<Work(void **)> Kernel;  // binds its arguments; empty if one is out of a GPU's reach

std::recursive_mutex mutex;
typedef std::lock_guard<std::recursive_mutex> Lock;
std::map<u64, std::pair<u64, Kind>> allocations;
std::map<u64, std::vector<Work>> streams;
thread_local int contexts;
u64 bytes_copied;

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

template <typename... Arguments> Kernel kernel_of(void (*function)(Arguments...)) {
    return [=](void **given) { return with_arguments(function, given, std::index_sequence_for<Arguments...>()); };
}

#define KERNEL(name) {#name, kernel_of(name)}
std::map<std::string, Kernel> kernels = {KERNEL(count_top_bytes), KERNEL(hans_encode_2), KERNEL(hans_encode_4),
                                         KERNEL(hans_decode),     KERNEL(decode_segments), KERNEL(copy_runs),
                                         KERNEL(copy_strided)};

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

void emulator_synchronize(u64 stream) {
    Lock lock(mutex);
    if (streams[stream].empty()) return;
    device_memory::enter();
    for (const Work &work : std::exchange(streams[stream], {})) work();
    device_memory::leave();
}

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
    Work body = (*kernel)(arguments);
    if (!contexts) return INVALID_CONTEXT;
    if (!body || !count || threads != THREADS) return INVALID_VALUE;
    streams[stream].push_back([=] { blocks::run_grid(body, count, threads); });
    return SUCCESS;
}

int cuMemcpyAsync(void *to, const void *from, u64 size, u64 stream) {
    Lock lock(mutex);
    bytes_copied += size;
    return contexts ? (emulator_copy(to, from, size, stream), SUCCESS) : INVALID_CONTEXT;
}

int cuStreamSynchronize(u64 stream) { return contexts ? (emulator_synchronize(stream), SUCCESS) : INVALID_CONTEXT; }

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
        ENTRY(cuMemcpyAsync),    ENTRY(cuPointerGetAttribute)};
    *address = entries.count(name) ? entries.at(name) : nullptr;
    if (status) *status = !*address;
    return SUCCESS;
}
}
