"""The one pool of worker threads.

A call may last only a hundred microseconds, about what waking a thread costs. So the caller works too,
never waits for a worker to arrive, and workers spin briefly before they sleep. The pool serves one job
at a time; whoever finds it taken works alone.
"""

import os
import threading
from numbers import Integral

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

from hans.core.cpus import available_cpus
from hans.core.errors import ParameterError


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)

cdef extern from "<sched.h>" nogil:
    """
    #define atomic_get(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define atomic_swap(p, value) __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST)
    #define atomic_add(p, value) __atomic_fetch_add(p, value, __ATOMIC_SEQ_CST)
    #define atomic_replace(p, old, value) __sync_bool_compare_and_swap(p, old, value)
    #if defined(__x86_64__)
    #define relax() __builtin_ia32_pause()
    #else
    #define relax() __asm__ volatile("" ::: "memory")
    #endif
    """
    int sched_yield()
    Py_ssize_t atomic_get(Py_ssize_t*)
    Py_ssize_t atomic_swap(Py_ssize_t*, Py_ssize_t)
    Py_ssize_t atomic_add(Py_ssize_t*, Py_ssize_t)
    bint atomic_replace(Py_ssize_t*, Py_ssize_t, Py_ssize_t)
    void relax()

cdef extern from *:
    """
    static __thread size_t team_entry, team_number;
    static __thread unsigned team_size;
    """
    size_t team_entry, team_number
    unsigned team_size

cdef enum:
    MAX_THREADS = 256
    SPIN_MICROSECONDS = 200
    NAP_AFTER_MICROSECONDS = 2000
    SIGNAL_MICROSECONDS = 50000

cdef struct Job:
    Task task
    void* context
    Py_ssize_t count, next_index, stopped
    Outcome outcome

ctypedef void (*TeamEntry)(void (*)(void*) noexcept nogil, void*, unsigned, unsigned) noexcept nogil
ctypedef int (*TeamNumber)() noexcept nogil

cdef struct TeamJob:
    Job* job
    TeamNumber own_number
    Py_ssize_t arrivals, workers
    Py_ssize_t next_index[MAX_THREADS]  # in each worker's share

cdef struct Shares:
    Task task
    void* context
    Py_ssize_t count, workers
    Py_ssize_t next_index[MAX_THREADS]

cdef struct Pool:
    Job* job
    Py_ssize_t vacancies, departures, sleepers, workers
    pthread_mutex_t mutex
    pthread_cond_t wake

cdef Pool pool


def _reset():
    """Start with no workers, as a forked child must."""
    memset(&pool, 0, sizeof(pool))
    pthread_mutex_init(&pool.mutex, NULL)
    pthread_cond_init(&pool.wake, NULL)


_reset()
os.register_at_fork(after_in_child=_reset)


cdef int64_t microseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000 + now.tv_nsec // 1000


cdef void wait_for_turn(Py_ssize_t* turn, Py_ssize_t index) noexcept nogil:
    cdef int64_t since = 0
    cdef int spins = 0
    while atomic_get(turn) != index:
        if spins < 256:
            spins += 1
            relax()
        elif not since:
            since = microseconds()
        elif microseconds() - since < NAP_AFTER_MICROSECONDS:
            sched_yield()
        else:
            usleep(100)


cdef void pass_turn(Py_ssize_t* turn) noexcept nogil:
    atomic_add(turn, 1)


cdef bint run_next(Job* job, int worker) noexcept nogil:
    return run_next_of(job, &job.next_index, job.count, worker)


cdef bint run_next_of(Job* job, Py_ssize_t* next_index, Py_ssize_t end, int worker) noexcept nogil:
    if atomic_get(&job.stopped):
        return False
    cdef Py_ssize_t index = atomic_add(next_index, 1)
    if index >= end:
        return False
    cdef int status = job.task(job.context, index, worker)
    if status:
        atomic_swap(&job.stopped, 1)
        pthread_mutex_lock(&pool.mutex)
        if not job.outcome.status or index < job.outcome.index:
            job.outcome.status, job.outcome.index = status, index
        pthread_mutex_unlock(&pool.mutex)
    return True


cdef int take_vacancy() noexcept nogil:
    cdef int64_t since = microseconds()
    cdef Py_ssize_t worker
    cdef int spins = 0
    while True:
        worker = atomic_get(&pool.vacancies)
        if worker and atomic_replace(&pool.vacancies, worker, worker - 1):
            return worker
        spins = (spins + 1) % 64
        if spins:
            relax()
        elif microseconds() - since < SPIN_MICROSECONDS:
            sched_yield()
        else:
            pthread_mutex_lock(&pool.mutex)
            atomic_add(&pool.sleepers, 1)
            if not atomic_get(&pool.vacancies):
                pthread_cond_wait(&pool.wake, &pool.mutex)
            atomic_add(&pool.sleepers, -1)
            pthread_mutex_unlock(&pool.mutex)
            since = microseconds()


def _serve():
    cdef int worker
    with nogil:
        while True:
            worker = take_vacancy()
            while run_next(pool.job, worker):
                pass
            pass_turn(&pool.departures)


cdef int hire(int wanted) except -1:
    # Python threads, so that a task which needs the GIL keeps its thread state.
    while pool.workers < wanted:
        try:
            threading.Thread(target=_serve, name=f"hans-{pool.workers}", daemon=True).start()
        except RuntimeError:  # out of threads, or shutting down: do with fewer
            break
        pool.workers += 1
    return 0


cdef void post_vacancies(int workers) noexcept nogil:
    pool.departures = 0
    atomic_swap(&pool.vacancies, workers)
    if atomic_get(&pool.sleepers):
        pthread_mutex_lock(&pool.mutex)
        for _ in range(workers):
            pthread_cond_signal(&pool.wake)
        pthread_mutex_unlock(&pool.mutex)


cdef void serve_in_team(void* context) noexcept nogil:
    cdef TeamJob* shared = <TeamJob*>context
    cdef Py_ssize_t worker = atomic_add(&shared.arrivals, 1)
    while worker < shared.workers and run_next(shared.job, worker):
        pass


cdef void serve_shares_in_team(void* context) noexcept nogil:
    cdef TeamJob* shared = <TeamJob*>context
    cdef Py_ssize_t turn, owner, end, worker = shared.own_number()
    for turn in range(shared.workers if worker < shared.workers else 0):
        owner = (worker + turn) % shared.workers
        end = shared.job.count * (owner + 1) // shared.workers
        while run_next_of(shared.job, &shared.next_index[owner], end, worker):
            pass


cdef void run_on_team(Job* job, int workers) noexcept nogil:
    cdef TeamJob shared
    cdef int worker
    shared.job, shared.own_number, shared.arrivals, shared.workers = job, <TeamNumber>team_number, 0, workers
    for worker in range(workers):
        shared.next_index[worker] = job.count * worker // workers
    # At another size, it would replace threads.
    (<TeamEntry>team_entry)(serve_shares_in_team if team_number else serve_in_team, &shared, team_size, 0)


def call_on_team(size_t entry, unsigned size, function, tuple arguments, size_t number=0):
    """Call `function`, whose jobs go to this thread's OpenMP team. They must be short, and not need the GIL.

    `entry` is the address of GOMP_parallel; with 0, the pool serves as usual. With `number`, that of
    omp_get_thread_num, each thread starts on its own run of tasks, so none may wait for its turn.
    """
    global team_entry, team_number, team_size
    team_entry, team_number, team_size = entry, number, size
    try:
        return function(*arguments)
    finally:
        team_entry = 0


cdef int run_parallel(Task task, void* context, Py_ssize_t count, int threads, Outcome* outcome) except -1:
    cdef Job job = Job(task, context, count, 0, 0, Outcome(0, 0))
    cdef int workers = min(threads, count) - 1
    cdef int64_t checked = microseconds()
    if workers > 0 and team_entry:
        with nogil:
            run_on_team(&job, workers + 1)
        outcome[0] = job.outcome
        return 0
    if workers > 0:
        hire(workers)
    if workers > 0 and pool.job == NULL:  # the GIL guards pool.job
        pool.job = &job
    else:
        workers = 0
    with nogil:
        if workers:
            post_vacancies(workers)
        try:
            while run_next(&job, 0):
                if microseconds() - checked > SIGNAL_MICROSECONDS:
                    with gil:
                        PyErr_CheckSignals()
                    checked = microseconds()
        finally:
            atomic_swap(&job.stopped, 1)
            if workers:
                wait_for_turn(&pool.departures, workers - atomic_swap(&pool.vacancies, 0))
                pool.job = NULL
    outcome[0] = job.outcome
    return 0


cdef int run_from_share(void* context, Py_ssize_t _index, int worker) noexcept nogil:
    cdef Shares* shares = <Shares*>context
    cdef Py_ssize_t index, owner = worker
    while True:  # there is one call for each task, so some share has one left
        index = atomic_add(&shares.next_index[owner], 1)
        if index < shares.count * (owner + 1) // shares.workers:
            return shares.task(shares.context, index, worker)
        owner = (owner + 1) % shares.workers


cdef int run_in_shares(Task task, void* context, Py_ssize_t count, int threads) except -1:
    """Each worker starts on its own run of tasks, so that it finds the previous call's data in its own cache."""
    cdef Outcome outcome
    cdef Shares shares
    cdef int worker
    shares.task, shares.context, shares.count, shares.workers = task, context, count, threads
    for worker in range(threads):
        shares.next_index[worker] = count * worker // threads
    run_parallel(run_from_share, &shares, count, threads, &outcome)
    return outcome.status


cpdef int thread_count(object threads, Py_ssize_t tasks) except -1:
    """How many threads to give `tasks` tasks. None stands for every available processor."""
    if threads is None:
        threads = available_cpus() if tasks > 1 else 1
    elif isinstance(threads, bool) or not isinstance(threads, (int, Integral)) or threads < 1:
        raise ParameterError(f"threads must be a positive integer or None, not {threads!r}")
    return max(1, min(int(threads), tasks, <int>MAX_THREADS))


cdef int call_python(void* context, Py_ssize_t index, int worker) noexcept with gil:
    function, errors = <tuple>context
    try:
        function(index, worker)
    except BaseException as error:
        errors[index] = error
        return 1
    return 0


def run_tasks(function, Py_ssize_t count, threads=None):
    """Call `function(index, worker)` for each index below `count`, and raise the first one's error."""
    cdef Outcome outcome
    cdef tuple context = (function, {})
    run_parallel(call_python, <void*>context, count, thread_count(threads, count), &outcome)
    if outcome.status:
        raise context[1].pop(outcome.index)
