"""PyTorch's pickles, in both layouts, and npz. Parts: a zip archive's members, each a name and its bytes."""

import io
import zipfile

import numpy as np

from fuzz import parts
from fuzz.checks import check_model_file
from fuzz.targets.model_file import arrays

THROUGH_PIPE = 2


def run(data):
    options, members = parts.split(data)
    check_model_file(
        data[1:] if options & parts.AS_IT_IS else zipped(members), "fast", options & THROUGH_PIPE
    )


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member in members:
            name, _, content = member.partition(b"\0")
            archive.writestr(zipfile.ZipInfo(name[:200].decode("latin-1") or "unnamed"), content)
    return file.getvalue()


def seeds():
    import torch  # only here: under the sanitizers it is slow to import

    x = torch.arange(160.0).reshape(10, 16).bfloat16()
    looped = [torch.nn.Parameter(x[0].float())]
    looped.append(looped)
    values = [
        {
            "w": x,
            "views": (x.T, x[1::2], x[0].expand(3, 16)),
            5: looped,
            "rest": [{1}, b"x", None, 2.5, True],
        },
        {"float8": x.to(torch.float8_e4m3fn), "module": torch.nn.ParameterList([x[0].clone()])},
        {"sparse": torch.eye(2).to_sparse(), "lazy": torch.ones(2, dtype=torch.complex64).conj()},
    ]
    for value, protocol in zip(values * 2, (2, 4, 2, 1, 5, 4), strict=True):
        torch.save(value, file := io.BytesIO(), pickle_protocol=protocol)
        yield from _both_forms(file)
        torch.save(
            value, file := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=False
        )
        yield parts.join(parts.AS_IT_IS | THROUGH_PIPE * (protocol == 4), file.getvalue())
    for save in (np.savez, np.savez_compressed):
        save(file := io.BytesIO(), *arrays()[1:3])
        yield from _both_forms(file)


def _both_forms(file):
    yield parts.join(parts.AS_IT_IS, file.getvalue())
    with zipfile.ZipFile(file) as archive:
        yield parts.join(0, *(name.encode() + b"\0" + archive.read(name) for name in archive.namelist()))
