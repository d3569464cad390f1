"""Dividing work among the workers of a torch process group. Outside one, this process is the only worker."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from torch import Tensor, distributed

In = TypeVar("In")
Out = TypeVar("Out")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def spread(function: Callable[[Sequence[In]], Iterable[Out]], items: Sequence[In]) -> list[Out]:
    """Each worker maps its share of the items, and all get every output, in order."""
    shares: list[Any] = [list(function(items[rank() :: count()]))] * count()
    if count() > 1:
        distributed.all_gather_object(shares, shares[0])
    return [shares[index % len(shares)][index // len(shares)] for index in range(len(items))]


def add_up(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its sum over the workers."""
    if distributed.is_initialized():
        for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
            pending.wait()


def meet() -> None:
    if distributed.is_initialized():
        distributed.barrier()
