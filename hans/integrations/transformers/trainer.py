"""A callback that keeps the Trainer's checkpoints compressed."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import TrainerCallback

from hans.codec import check_level
from hans.core.errors import HansError, ParameterError
from hans.files.container.base import open_base
from hans.files.container.base_links import PathChain, absolute_paths
from hans.files.container.batches import Options
from hans.files.io.sources import PathLike
from hans.files.restoring import restored
from hans.files.transfer import Settings
from hans.integrations.transformers import checkpoint_folders as folders

_Result = TypeVar("_Result")


class CompressCheckpoints(TrainerCallback):
    """`trainer.add_callback(CompressCheckpoints(trainer))` compresses each checkpoint, and resumes from them.

    `base` is a model that stays, such as the one being tuned. To be read, a checkpoint is restored in memory,
    or under `dir`, once for each node.

    With `solid`, the checkpoints' weights are stored against each other, and `hans remove` deletes one.
    """

    def __init__(
        self,
        trainer: Any,
        *,
        level: str = "fast",
        base: PathChain | None = None,
        dir: PathLike | None = None,
        threads: int | None = None,
        solid: bool = False,
    ) -> None:
        if not hasattr(trainer, "callback_handler"):
            raise ParameterError(f"expected a Trainer of transformers, not {type(trainer).__name__}")
        if isinstance(getattr(trainer.train, "__self__", None), CompressCheckpoints):
            raise ParameterError("this Trainer already has a CompressCheckpoints")
        if solid and base is not None:
            raise ParameterError("solid checkpoints choose their own bases, and take none from outside")
        self._solid = bool(solid)
        self._trainer, self._level, self._dir, self._threads = trainer, check_level(level), dir, threads
        self._base = absolute_paths(base)
        self._run = Path(trainer.args.output_dir)
        self._limit: int | None = None
        self._resumed = ExitStack()
        for link in self._base or ():
            folders.check_base(link, self._run)
        with self._settings():  # a bad base is refused now, and not hours later
            pass
        # The Trainer reads checkpoints at two points where it calls no callback.
        self._plain_train, trainer.train = trainer.train, self._train
        self._plain_load_best, trainer._load_best_model = trainer._load_best_model, self._load_best

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The Trainer's own rotation deletes any `checkpoint-*`, and so a `checkpoint-3.hans` that is a base.
        args.save_total_limit = None

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Every rank has read the checkpoint by now. A search for the batch size reads it at each new try.
        if not args.auto_find_batch_size:
            self._resumed.close()

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = self._run / f"checkpoint-{state.global_step}"
        if args.push_to_hub and args.hub_strategy in ("checkpoint", "all_checkpoints"):
            self._trainer._finish_current_push()  # which reads the plain files
        self._trainer.accelerator.wait_for_everyone()  # each rank writes files of its own
        self._by_savers(lambda: self._store(folder, state.best_model_checkpoint))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        args.save_total_limit = self._limit
        if args.should_save and self._limit == 1 and state.best_model_checkpoint:
            folders.rotate(self._run, 1, [Path(state.best_model_checkpoint)], self._threads)

    def _train(self, resume_from_checkpoint: Any = None, *others: Any, **options: Any) -> Any:
        args, checkpoint = self._trainer.args, resume_from_checkpoint
        self._run = Path(self._trainer._get_output_dir(others[0] if others else options.get("trial")))
        self._limit = args.save_total_limit
        self._by_savers(lambda: folders.recover(self._run))
        if checkpoint is True:  # if there is none, the Trainer says so
            checkpoint = folders.latest(Path(args.output_dir)) or True
        try:
            with self._resumed:
                if not isinstance(checkpoint, bool | None):
                    checkpoint = self._readable(Path(checkpoint), self._resumed)
                result = self._plain_train(checkpoint, *others, **options)
                self._trainer.accelerator.wait_for_everyone()  # there may have been no step left to take
                return result
        finally:
            args.save_total_limit = self._limit

    def _load_best(self) -> None:
        state, best = self._trainer.state, self._trainer.state.best_model_checkpoint
        with ExitStack() as cleanup:
            cleanup.callback(setattr, state, "best_model_checkpoint", best)
            state.best_model_checkpoint = self._readable(Path(best), cleanup)
            self._plain_load_best()
            self._trainer.accelerator.wait_for_everyone()

    def _store(self, folder: Path, best: str | None) -> None:
        args = self._trainer.args
        if (file := folder / "training_args.bin").is_file():  # it was saved while the limit was set aside
            args.save_total_limit = self._limit
            torch.save(args, file)
            args.save_total_limit = None
        folders.rotate(self._run, self._limit, [folder, *([Path(best)] if best else [])], self._threads)
        try:
            with self._settings() as settings:
                folders.compress(folder, settings, self._solid)
        except (HansError, OSError) as error:  # a full disk, say, which is no reason to end the run
            warnings.warn(f"{folder} could not be compressed, and is kept as it is: {error}", stacklevel=2)

    def _readable(self, folder: Path, cleanup: ExitStack) -> str:
        """Restored if any file is compressed: the Trainer passes over a missing `optimizer.pt` in silence."""

        def restore() -> str:
            if not folders.containers(folder):
                return os.fspath(folder)
            with self._settings() as settings:
                folders.check_one_save(folder, settings)
            whole = restored(folder, base=self._base, dir=self._dir, threads=self._threads)
            return os.fspath(cleanup.enter_context(whole))

        args = self._trainer.args
        paths = _on_some_ranks(restore, args.local_process_index == 0, args.world_size)
        return next(path for path in reversed(paths[: args.process_index + 1]) if path)

    def _by_savers(self, work: Callable[[], None]) -> None:
        args = self._trainer.args
        _on_some_ranks(work, args.should_save, args.world_size)

    @contextmanager
    def _settings(self) -> Iterator[Settings]:
        with open_base(self._base, self._threads) as base:
            yield Settings(self._level, base, options=Options(self._threads))


def _on_some_ranks(work: Callable[[], _Result], is_one: bool, ranks: int) -> list[_Result | None]:
    """All ranks wait, and get each one's result. An error is raised on all, so that none is left waiting."""
    if ranks == 1:
        return [work()]
    from accelerate.utils import gather_object

    result, failure = None, None
    try:
        result = work() if is_one else None
    except (HansError, OSError) as error:
        failure = error
    results, failures = zip(*gather_object([(result, failure)]), strict=True)
    if first := failure or next(filter(None, failures), None):
        raise first
    return list(results)
