"""Words of pinned host memory that a routine writes directly, which saves a transfer."""

from __future__ import annotations

import ctypes

from .runtime import cuda

EMPTY = -1
_POLLS = range(4000)  # a fraction of a millisecond, for which the GIL is held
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
        try:
            box = _free.pop()
        except IndexError:
            runtime = cuda.runtime
            page = runtime.hostAlloc(_PAGE, runtime.hostAllocPortable | runtime.hostAllocMapped)
            box, *others = map(Mailbox, range(page, page + _PAGE, _SPACING))
            _free.extend(others)
        box._word.value = EMPTY
        return box

    def fills_soon(self) -> bool:
        """Watch for a moment, which sees a value microseconds before the driver would report."""
        word = self._word
        for _ in _POLLS:  # noqa: SIM110 - a generator would look half as often
            if word.value != EMPTY:
                return True
        return False

    def release(self) -> int:
        """Its value. No write to it may still be under way."""
        value = self._word.value
        _free.append(self)
        return value
