from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

def call_while_team_sleeps(function: Callable[[], _Result]) -> _Result: ...
