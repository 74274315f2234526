"""Tells a `close` that an error brought about from one that was meant."""

import opcode


def is_leaving_block(error: BaseException | None) -> bool:
    """Whether this error, which is being handled, is now leaving a `with` block.

    Wrappers such as io.TextIOWrapper and fsspec's close their file then, and do not pass the error on. That
    an error is being handled is not enough: `except EOFError: file.close()` means to keep the file.
    """
    if error is None or error.__traceback__ is None:
        return False
    frame = error.__traceback__.tb_frame  # the one that is handling it
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "WITH_EXCEPT_START"
