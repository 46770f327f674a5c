"""Snapshot writers. One that works in the background raises its errors at a later call."""

import atexit
import functools
import multiprocessing
import queue
import threading
from pathlib import Path
from typing import Any

from nnkit.compat._registry import patches, provides
from nnkit.serializers import save_hdf5, save_npz
from nnkit.serializers._saving import Gathered
from nnkit.training.extensions.snapshots import Snapshot, save_by


def _public(writer: Any) -> Any:
    return provides(f"training.extensions.snapshot_writers.{writer.__name__}")(writer)


@_public
class Writer:
    """The base of callables ``(filename, outdir, target)`` that write a dict of arrays."""

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")

    def finalize(self) -> None:
        """Is called when the run ends."""

    def _wait(self) -> None:
        """Returns once all files are whole."""

    def save(self, filename: str, outdir: str, target: Any, savefun: Any, **kwds: Any) -> None:
        path = Path(outdir, filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        if savefun in (save_npz, save_hdf5) and type(target) is dict:
            target = Gathered(target)
        save_by(functools.partial(savefun, **kwds), path, target)


@_public
class SimpleWriter(Writer):
    """Calls ``savefun(path, target, **kwds)``, and returns once the file is whole."""

    def __init__(self, savefun: Any = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self.save(filename, outdir, target, self._savefun, **self._kwds)


class _Thread(threading.Thread):
    error: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error


def _join(worker: Any) -> None:
    worker.join()
    if isinstance(worker, _Thread) and worker.error:
        raise worker.error
    if isinstance(worker, multiprocessing.Process) and worker.exitcode:
        raise RuntimeError(f"The process that writes snapshots ended with code {worker.exitcode}.")


@_public
class StandardWriter(SimpleWriter):
    """Starts what ``create_worker`` gives for each snapshot, once the last one has ended."""

    _worker: Any = None

    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define create_worker.")

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self._wait()
        worker = self.create_worker(filename, outdir, target, **self._kwds)
        worker.start()
        self._worker = worker

    def _wait(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            _join(worker)

    def finalize(self) -> None:
        self._wait()


@_public
class ThreadWriter(StandardWriter):
    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        return _Thread(
            target=self.save, args=(filename, outdir, target, self._savefun), kwargs=kwds
        )


@_public
class ProcessWriter(StandardWriter):
    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        arguments = (filename, outdir, target, self._savefun)
        return multiprocessing.Process(target=self.save, args=arguments, kwargs=kwds)


@_public
class QueueWriter(Writer):
    """Queues each snapshot for one consumer, which hands it to ``task``, another writer."""

    def __init__(self, savefun: Any = save_npz, task: Any = None) -> None:
        self._task = self.create_task(savefun) if task is None else task
        self._start()

    def _start(self) -> None:
        self._consumer: Any = None
        self._queue = self.create_queue()
        consumer = self.create_consumer(self._queue)
        consumer.start()
        self._consumer = consumer
        atexit.register(self.finalize)  # the consumer is a daemon, or Python would wait for ever

    def create_task(self, savefun: Any) -> Any:
        return SimpleWriter(savefun)

    def create_queue(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define create_queue.")

    def create_consumer(self, q: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define create_consumer.")

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        if self._consumer is None:
            self._start()
        self._queue.put([self._task, filename, outdir, target])

    def consume(self, q: Any) -> None:
        errors = []
        while (job := q.get()) is not None:
            try:
                job[0](job[1], job[2], job[3])
            except Exception as error:  # the later snapshots are still wanted
                errors.append(error)
            q.task_done()
        q.task_done()
        if errors:
            raise errors[0]

    def _wait(self) -> None:
        self._queue.join()

    def finalize(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            atexit.unregister(self.finalize)
            self._queue.put(None)
            _join(consumer)
            self._wait()


@_public
class ThreadQueueWriter(QueueWriter):
    def create_queue(self) -> Any:
        return queue.Queue()

    def create_consumer(self, q: Any) -> Any:
        return _Thread(target=self.consume, args=(q,), daemon=True)


@_public
class ProcessQueueWriter(QueueWriter):
    def create_queue(self) -> Any:
        return multiprocessing.JoinableQueue()

    def create_consumer(self, q: Any) -> Any:
        return multiprocessing.Process(target=self.consume, args=(q,), daemon=True)


@patches(Snapshot, "_write")
def _write(write: Any) -> Any:
    def wrapper(self: Snapshot, *args: Any) -> Path:
        path = write(self, *args)
        if self.n_retains > 0 and isinstance(self.writer, Writer):
            self.writer._wait()  # no older file may go before the new one is whole
        return path

    return wrapper
