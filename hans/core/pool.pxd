# Returns 0, or a status that stops the job. `worker` is below the job's thread count, and is held by
# one thread at a time, so it can index scratch memory.
ctypedef int (*Task)(void* context, Py_ssize_t index, int worker) noexcept nogil

cdef struct Outcome:
    int status
    Py_ssize_t index  # of the first task that failed

cdef int run_parallel(Task task, void* context, Py_ssize_t count, int threads, Outcome* outcome) except -1
# For tasks in any order. Returns 0, or the status of one that failed.
cdef int run_in_shares(Task task, void* context, Py_ssize_t count, int threads) except -1
cpdef int thread_count(object threads, Py_ssize_t tasks) except -1

# run_parallel starts tasks in order, so one may wait for its turn. Every task must then pass the turn on.
cdef void wait_for_turn(Py_ssize_t* turn, Py_ssize_t index) noexcept nogil
cdef void pass_turn(Py_ssize_t* turn) noexcept nogil
