"""What each rank tells the coordinator of its part in a save."""

import pickle
import traceback
from typing import NamedTuple

from hans.core.errors import HansError
from hans.integrations.torch.checkpoint.index import Key, Place


class Written(NamedTuple):
    """On one item: its place, or the key of the item that it is tied to; and the rank's file and base."""

    where: Place | Key
    crc: int
    file: str = ""
    base_id: str | None = None


class Failure(NamedTuple):
    """Had the rank raised, torch would skip `finish`, and the other ranks' files would stay."""

    error: BaseException
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        try:
            return cls(pickle.loads(pickle.dumps(error)), trace)
        except Exception:  # it could not travel to the coordinator
            return cls(HansError(repr(error)), trace)
