"""Train tiny clients in parallel processes, with results identical to serial ones.

A round forks its workers, so they start with the model and the text and load nothing.
Each holds its reply until the server reads it, so memory does not grow with clients.
"""

import ctypes
import gc
import multiprocessing
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection

import torch
from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp

from fedlib.errors import RunError
from fedlib.federation.client import Site
from fedlib.federation.grid import InProcessGrid
from fedlib.tasks import Recipe, Task

_MOST_WORKERS = 8
_FEWEST_STEPS = 64  # A shorter round would not repay the forks.
_TRAINING = (MessageType.TRAIN, "query.share")
_PR_SET_PDEATHSIG = 1


class ParallelGrid(InProcessGrid):
    """A Grid that trains `sites` in forked workers, where that is safe and faster."""

    def __init__(
        self, app: ClientApp, sites: Mapping[str, Site], task: Task, recipe: Recipe
    ) -> None:
        super().__init__(app, [{"client": name} for name in sites])
        self._sites = dict(zip(self.contexts, sites.values(), strict=True))
        self._task, self._recipe, self._workers = task, recipe, ExitStack()
        # The pipe by which each node's reply will come, if a worker has that node.
        self._pipes: dict[int, Connection] = {}

    def __exit__(self, *_: object) -> None:
        self._workers.close()
        super().__exit__()

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Start the workers. Replies must be pulled in the order of the names."""
        self._workers.close()
        asked = sorted(messages, key=lambda m: self._site_of(m).name)
        keys = super().push_messages(asked)
        if (count := self._workers_for(asked)) > 1:
            for first in range(count):
                self._fork(asked[first::count])
        return keys

    def _site_of(self, message: Message) -> Site:
        return self._sites[message.metadata.dst_node_id]

    def _workers_for(self, asked: Sequence[Message]) -> int:
        task, size = self._task, self._recipe.batch_size
        # A daemon may have no children, and beside a GPU autograd cannot be forked.
        if (
            any(message.metadata.message_type not in _TRAINING for message in asked)
            or not (sys.platform == "linux" and task.packs)
            or multiprocessing.current_process().daemon
            or torch.accelerator.device_count()
        ):
            return 1
        rows = [self._site_of(message).rows(task, "train") for message in asked]
        steps = self._recipe.local_epochs * sum(-(-len(own) // size) for own in rows)
        if steps < _FEWEST_STEPS or not all(task.is_tiny(own, size) for own in rows):
            return 1
        return min(torch.get_num_threads(), len(asked), _MOST_WORKERS)

    def _fork(self, asked: Sequence[Message]) -> None:
        forking = multiprocessing.get_context("fork")
        here, there = forking.Pipe()
        worker = forking.Process(target=self._work, args=(asked, there))
        with there:
            worker.start()
        for step in (self._pipes.clear, here.close, worker.join, worker.kill):
            self._workers.callback(step)  # They are called from last to first.
        self._pipes |= {message.metadata.dst_node_id: here for message in asked}

    def _work(self, asked: Sequence[Message], pipe: Connection) -> None:
        # Die with the parent, for an orphan would hold the lock on the run's folder.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()  # A collection would touch, and so copy, the parent's objects.
        torch.set_num_threads(1)  # OpenMP's other threads were not forked.
        for message in asked:
            node, steps = message.metadata.dst_node_id, list[int]()
            self._sites[node].on_step = steps.append
            reply = super()._deliver(message)
            pipe.send((reply, self.contexts.pop(node).state, sum(steps)))

    def _deliver(self, message: Message) -> Message:
        if (node := message.metadata.dst_node_id) not in self._pipes:
            return super()._deliver(message)
        try:
            reply, self.contexts[node].state, examples = self._pipes.pop(node).recv()
        except (EOFError, OSError):
            raise RunError(
                f"The process of client {self._sites[node].name} died, perhaps for "
                "lack of memory. With OMP_NUM_THREADS=1, clients train in turn."
            ) from None
        assert reply.metadata.src_node_id == node
        self._sites[node].on_step(examples)
        return reply
