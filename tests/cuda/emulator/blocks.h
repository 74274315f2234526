// Runs a CUDA block on one CPU thread. Each GPU thread is a fiber, which runs alone until it meets its warp or
// its block. That order is harsher than any GPU's, and flips each time, so a missing barrier gives wrong data.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

struct Index {
    unsigned x;
};
inline Index threadIdx, blockIdx, gridDim;

namespace blocks {

constexpr unsigned MAX_THREADS = 256, STACK = 256 << 10;

enum Wait { RUNNING, AT_WARP, AT_BLOCK, DONE };

struct Fiber {
    void *resume[5];
    bool is_started;
    Wait wait;
    int line;
    unsigned long long offered;
};

inline Fiber fibers[MAX_THREADS];
inline void *scheduler[5];
inline const std::function<void()> *kernel;
inline unsigned long long exchanged[32];
inline unsigned votes, block_votes;

// The builtins skip the system call and the sanitizer's stack scan that swapcontext and longjmp bring.
__attribute__((noinline, no_sanitize("address", "undefined"))) inline void jump(void **to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize("address", "undefined"))) inline void hand_over(void **from, void **to,
                                                                                  ucontext_t *first) {
    if (__builtin_setjmp(from)) return;
    if (first) setcontext(first);
    jump(to);
}

inline void wait(Wait where, int line, unsigned long long offered = 0) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.wait = where, fiber.line = line, fiber.offered = offered;
    hand_over(fiber.resume, scheduler, nullptr);
}

inline void fiber_main() {
    for (;;) {
        (*kernel)();
        wait(DONE, 0);
    }
}

inline void resume(unsigned thread) {
    static ucontext_t first;
    Fiber &fiber = fibers[threadIdx.x = thread];
    if (fiber.is_started) return hand_over(scheduler, fiber.resume, nullptr);
    getcontext(&first);
    first.uc_stack = {mmap(nullptr, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, STACK};
    makecontext(&first, fiber_main, 0);
    fiber.is_started = true;
    hand_over(scheduler, nullptr, &first);
}

inline void require_together(const Fiber &a, const Fiber &b) {
    if (a.wait == b.wait && a.line == b.line) return;
    fprintf(stderr, "threads of block %u wait at lines %d and %d (0 is the end)\n", blockIdx.x, a.line, b.line);
    abort();
}

inline bool toss() {
    static unsigned state;
    state = state * 1103515245 + 12345;
    return state >> 16 & 1;
}

// Until the warp ends, or waits for its block.
inline void run_warp(unsigned first) {
    do {
        bool is_forwards = toss();
        for (unsigned i = 0; i < 32; i++) resume(first + (is_forwards ? i : 31 - i));
        votes = 0;
        for (unsigned i = 0; i < 32; i++) {
            require_together(fibers[first], fibers[first + i]);
            exchanged[i] = fibers[first + i].offered;
            votes |= unsigned(exchanged[i] != 0) << i;
        }
    } while (fibers[first].wait == AT_WARP);
}

inline void run_grid(const std::function<void()> &body, unsigned count, unsigned threads) {
    kernel = &body, gridDim.x = count;
    for (blockIdx.x = count; blockIdx.x--;) {
        do {
            bool is_forwards = toss();
            for (unsigned first = 0; first < threads; first += 32) run_warp(is_forwards ? first : threads - 32 - first);
            block_votes = 0;
            for (unsigned thread = 0; thread < threads; thread++) block_votes += fibers[thread].offered != 0;
            for (unsigned first = 0; first < threads; first += 32) require_together(fibers[0], fibers[first]);
        } while (fibers[0].wait == AT_BLOCK);
    }
}

}  // namespace blocks
