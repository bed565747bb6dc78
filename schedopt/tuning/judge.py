"""Hands heats to this machine or to an executor's workers, and collects what comes back."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait

from schedopt.errors import SchedoptError
from schedopt.tuning.bench import Bench, run_on_worker
from schedopt.tuning.heats import Heat, HeatResult

Ending = Callable[[HeatResult | str], None]  # takes a heat's result, or the reason why it was lost


class Judge:
    def __init__(self, executor: Executor | None) -> None:
        self._executor, self._bench, self._thread = executor, Bench(), ThreadPoolExecutor(1)
        self._running: dict[Future[HeatResult], Ending] = {}
        self._hosts: set[str] = set()

    def __enter__(self) -> "Judge":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()
        self._thread.shutdown()

    @property
    def is_local(self) -> bool:
        return self._executor is None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def has_room(self) -> bool:
        """An executor does not say how many machines it has, so it gets one heat more than have answered."""
        return len(self._running) < (1 if self.is_local else len(self._hosts) + 1)

    def start(self, heat: Heat, ending: Ending) -> None:
        try:
            if self._executor is None:
                self._running[self._thread.submit(self._bench.run, heat)] = ending
            else:
                self._running[self._executor.submit(run_on_worker, heat)] = ending
        except Exception as error:  # Each kind of executor has its own errors.
            ending(_lost(error))

    def collect(self, seconds: float) -> bool:
        """Waits up to `seconds` for a heat to end, passes on the result of each that has, and says whether any has."""
        for ending, result in (ended := list(self._ended(seconds))):
            ending(result)
        return bool(ended)

    def abandon(self) -> None:
        """Gives up the heats that have not ended."""
        for future in self._running:
            future.cancel()
        self._running.clear()
        self._bench.close()
        self._bench = Bench()

    def _ended(self, seconds: float) -> Iterator[tuple[Ending, HeatResult | str]]:
        done = wait(self._running, max(0, seconds), "FIRST_COMPLETED").done
        for future in [future for future in self._running if future in done]:
            ending = self._running.pop(future)
            try:
                result = future.result()
            except Exception as error:
                if self.is_local and not isinstance(error, SchedoptError):
                    raise
                yield ending, _lost(error)
            else:
                self._hosts.add(result.host)
                yield ending, result


def _lost(error: Exception) -> str:
    if isinstance(error, SchedoptError):
        return str(error)
    return f"the executor lost the run ({': '.join(filter(None, [type(error).__name__, str(error)]))})"
