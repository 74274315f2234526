"""Finds the modules whose forward pass is saving a tensor.

Global module hooks would tell the same, but they change how every module in the process is called:
`torch.compile` warns of them, traces them, and compiles again whenever they come or go.
"""

import inspect

import torch

_MODULE_CALL = torch.nn.Module.__call__.__code__


def running_modules() -> list[torch.nn.Module]:
    """Those on this thread's stack, innermost first. Compiled code shows only the module around it."""
    modules, frame = [], inspect.currentframe()
    while frame is not None:
        if frame.f_code is _MODULE_CALL:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return modules
