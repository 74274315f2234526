# What the products of a few vectors with a weight share.

from _floats cimport Element, Loops, Operand, element_of, load_into, operand, store

from hans.core.memory cimport Scratch
from hans.core.view cimport TensorView

cdef struct Product:
    const Loops* loops
    const float* x  # [vectors, length]
    float* sums  # [vectors, rows]
    Element element
    Py_ssize_t vectors, length, rows, row_bytes


cdef inline Scratch prepare(Product* product, TensorView x, object dtype, tuple shape, size_t loops):
    """Returns the memory of the widened vectors and of their sums."""
    cdef Operand vectors = operand(x, loops)
    product.loops, product.element = vectors.loops, element_of(dtype)
    product.rows, product.length = shape
    product.vectors, product.row_bytes = x.size // product.length, product.length * dtype.itemsize
    cdef Scratch floats = Scratch((x.size + product.vectors * product.rows) * sizeof(float))
    product.x, product.sums = <float*>floats.data, <float*>floats.data + x.size
    load_into(&vectors, 0, x.size, <float*>floats.data)
    return floats


cdef inline int finish(const Product* product, TensorView out) except -1:
    cdef Operand target = operand(out, <size_t>product.loops)
    assert out.size == product.vectors * product.rows
    store(&target, 0, out.size, product.sums)
    return 0
