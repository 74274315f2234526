"""Removes a file when its holder is freed. It is compiled, as a Ctrl-C that lands in a Python finalizer is lost."""

import atexit
import os

cimport cython
from posix.types cimport pid_t
from posix.unistd cimport getpid, unlink

cdef set existing = set()


@cython.final
cdef class TemporaryPath:
    """An existing file, which is removed at exit if not before."""

    cdef readonly bytes name
    cdef pid_t owner

    def __cinit__(self, path):
        self.name, self.owner = os.fsencode(path), getpid()
        existing.add(self)

    @property
    def exists(self):
        return self in existing

    def remove(self):
        remove(self)


@cython.final
@cython.no_gc
cdef class Removal:
    """The file lasts no longer than this object."""

    cdef TemporaryPath path

    def __cinit__(self, TemporaryPath path not None):
        self.path = path

    def __dealloc__(self):
        if self.path is not None:
            remove(self.path)


cdef void remove(TemporaryPath path) noexcept:
    if path in existing:
        existing.discard(path)
        if getpid() == path.owner:  # a forked data loader must not remove its parent's files
            unlink(path.name)


@atexit.register
def remove_all():
    for path in list(existing):
        remove(path)
