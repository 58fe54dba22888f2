"""What running a schedule on this machine and on a cluster have in common."""

from collections.abc import Callable, Iterable, Iterator

from euler_jax.sweep.execute.scheduling import Schedule
from euler_jax.sweep.execute.shards import SealedFile
from euler_jax.sweep.store.folder import Folder, log
from euler_jax.sweep.store.sealing import Seal


class Attempt:
    """A schedule being carried out into a folder.

    Attributes:
        seconds: How long work may go unsaved.
        stopping: Whether to save and stop.
    """

    def __init__(
        self,
        schedule: Schedule,
        folder: Folder,
        seconds: float,
        stopping: Callable[[], bool],
        report: Callable[[float], None],
    ) -> None:
        self.schedule, self.folder, self.seconds, self.stopping, self._report = (
            schedule,
            folder,
            seconds,
            stopping,
            report,
        )
        self._efforts = {todo.seal.name: todo.effort for todo in schedule.todo}
        self._total = sum(self._efforts.values())
        self._done = 0.0
        self._newly_done: list[str] = []  # threads append, and `report` takes

    def seals(self) -> Iterator[Seal]:
        """The shards to do, less those that another process has finished by the time that their turn comes."""
        for todo in self.schedule.todo:
            if self.folder.read_shard(todo.seal.name) is None:
                yield todo.seal
            else:
                self._newly_done.append(todo.seal.name)

    def finish(self, name: str, file: SealedFile) -> None:
        self.folder.write_shard(name, *file)
        self._newly_done.append(name)

    def note_restart(self, name: str) -> None:
        log.warning("%s is from other devices or libraries, so its shard starts again.", self.folder.snapshot(name))

    def report(self, under_way: Iterable[tuple[str, float]]) -> None:
        """Tell of progress, given the share done of each shard that is under way."""
        while self._newly_done:
            self._done += self._efforts.pop(self._newly_done.pop())
        begun = sum(self._efforts.get(name, 0) * share for name, share in under_way)
        self._report(min(1.0, (self._done + begun) / self._total) if self._efforts else 1.0)
