// The emulated GPU's memory. Its pages are closed but while a stream runs, so host code that touches them
// crashes, as it would beside a real GPU. AddressSanitizer is told where each allocation ends.
#pragma once
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

// The caller holds the driver's lock.
namespace device_memory {

constexpr size_t CAPACITY = size_t(16) << 30, PAGE = 64 << 10;  // a multiple of any system's page
constexpr size_t MARGIN = 256;           // on each side of an allocation, and all the alignment that CUDA promises
constexpr size_t QUARANTINE = 256 << 20;  // handed out before a freed address is used again

inline char *const arena =
    static_cast<char *>(mmap(nullptr, CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
inline std::map<size_t, size_t> taken;  // from where to where in the arena
inline size_t cursor, extent;
inline int visitors;
inline struct sigaction outer_handler;

inline bool holds(const void *address) { return size_t(address) - size_t(arena) < CAPACITY; }

inline void protect() {
    if (mprotect(arena, extent, visitors ? PROT_READ | PROT_WRITE : PROT_NONE)) perror("mprotect"), abort();
}

inline void enter() {
    if (!visitors++) protect();
}

inline void leave() {
    if (!--visitors) protect();
}

// The access faults again on return. Python's handler, or the sanitizer's, then says where it came from.
inline void explain_fault(int, siginfo_t *fault, void *) {
    if (holds(fault->si_addr))
        dprintf(STDERR_FILENO,
                "\nemulated GPU: host code touched device memory at %p. Only kernels and the driver's copies can "
                "reach it; beside a real GPU this is a segmentation fault too.\n",
                fault->si_addr);
    sigaction(SIGSEGV, &outer_handler, nullptr);
}

// Again and again, because a handler that is installed later would take the fault's address with it.
inline void watch_for_faults() {
    struct sigaction ours = {}, found;
    ours.sa_sigaction = explain_fault, ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &ours, &found);
    if (found.sa_sigaction != explain_fault) outer_handler = found;
}

inline void *allocate(size_t size, int junk) {
    watch_for_faults();
    if (size > CAPACITY) return nullptr;
    size_t length = (size + 2 * MARGIN + PAGE - 1) / PAGE * PAGE, start = cursor < QUARANTINE ? cursor : 0;
    for (auto [from, to] : taken)
        if (from < start + length) start = std::max(start, to);
    if (length > CAPACITY - start) return nullptr;
    taken[start] = cursor = start + length;
    extent = std::max(extent, cursor);
    char *data = arena + start + MARGIN;
    ASAN_POISON_MEMORY_REGION(arena + start, length);
    ASAN_UNPOISON_MEMORY_REGION(data, size);
    mprotect(arena + start, length, PROT_READ | PROT_WRITE);
    memset(data, junk, size);
    if (!visitors) mprotect(arena + start, length, PROT_NONE);
    return data;
}

inline void release(void *data) {
    size_t start = static_cast<char *>(data) - MARGIN - arena, length = taken.at(start) - start;
    taken.erase(start);
    ASAN_POISON_MEMORY_REGION(arena + start, length);
    madvise(arena + start, length, MADV_DONTNEED);
}

}  // namespace device_memory
