"""Makes torch's OpenMP threads sleep through a call.

After an operator they spin for milliseconds, on the very cores that hans's pool needs. This is compiled so
that no KeyboardInterrupt can fall between putting them to sleep and waking them.
"""

import ctypes
import os
from pathlib import Path

import torch


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_rwlock_t:
        pass
    int pthread_rwlock_init(pthread_rwlock_t*, void*)
    int pthread_rwlock_destroy(pthread_rwlock_t*)
    int pthread_rwlock_rdlock(pthread_rwlock_t*)
    int pthread_rwlock_wrlock(pthread_rwlock_t*)
    int pthread_rwlock_unlock(pthread_rwlock_t*)

ctypedef void (*TeamTask)(void*) noexcept nogil
ctypedef void (*StartTeam)(TeamTask, void*, unsigned) noexcept nogil
ctypedef void (*JoinTeam)() noexcept nogil


cdef size_t find_in_torch(str name) except? 0:
    """The address of a function in the libraries that torch is linked to, or 0."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"), os.RTLD_NOLOAD)
        return ctypes.cast(library[name], ctypes.c_void_p).value
    except (OSError, AttributeError):
        return 0


cdef StartTeam start_team = NULL
cdef JoinTeam join_team = NULL
cdef bint has_searched = False


cdef bint has_gnu_openmp() except -1:
    global start_team, join_team, has_searched
    # Other runtimes imitate the two functions that are called, but are untried.
    if not has_searched and find_in_torch("GOACC_parallel"):
        start_team = <StartTeam>find_in_torch("GOMP_parallel_start")
        join_team = <JoinTeam>find_in_torch("GOMP_parallel_end")
    has_searched = True
    return start_team != NULL and join_team != NULL


cdef void wait_at(void* gate) noexcept nogil:
    if pthread_rwlock_rdlock(<pthread_rwlock_t*>gate) == 0:
        pthread_rwlock_unlock(<pthread_rwlock_t*>gate)


def call_while_team_sleeps(function):
    """Without GNU OpenMP, this only calls `function`."""
    cdef pthread_rwlock_t gate
    cdef unsigned team = torch.get_num_threads()  # at any other size, the runtime would replace threads
    if not has_gnu_openmp() or pthread_rwlock_init(&gate, NULL):
        return function()
    pthread_rwlock_wrlock(&gate)
    start_team(wait_at, &gate, team)
    try:
        return function()
    finally:
        with nogil:
            pthread_rwlock_unlock(&gate)
            join_team()
            pthread_rwlock_destroy(&gate)
