"""Words of pinned host memory that a routine writes directly, which saves a transfer."""

from __future__ import annotations

import ctypes

from .runtime import cuda

_PAGE = 4096
_SPACING = 64  # a cache line each
_free: list[Mailbox] = []


class Mailbox:
    """One int64, which belongs to a single call from `take` until `release`.

    A call that is interrupted never releases it, because its routine may yet write there. So take
    it after the allocations, which can fail again and again.
    """

    __slots__ = ("_word", "address")

    def __init__(self, address: int) -> None:
        self.address = address
        self._word = ctypes.c_int64.from_address(address)

    @staticmethod
    def take() -> Mailbox:
        """A mailbox that holds 0."""
        try:
            box = _free.pop()
        except IndexError:
            runtime = cuda.runtime
            page = runtime.hostAlloc(_PAGE, runtime.hostAllocPortable | runtime.hostAllocMapped)
            box, *others = map(Mailbox, range(page, page + _PAGE, _SPACING))
            _free.extend(others)
        box._word.value = 0
        return box

    def release(self) -> int:
        """Its value. The routine that writes it must have ended."""
        value = self._word.value
        _free.append(self)
        return value
