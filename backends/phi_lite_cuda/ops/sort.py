"""A stable radix sort of keys with their positions; see `kernels/sort.cu`."""

from __future__ import annotations

from ..context import CudaContext
from ..layout import BITS
from ..routine import THREADS, Routine, blocks_for

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_FEW_TILES = 128  # kFewTiles


class Sort:
    """For `size` keys below `bound`, written to the start of `nbytes` of working memory."""

    def __init__(self, size: int, bound: int, key_bytes: int) -> None:
        self._size = size
        self._shifts = range(0, max((bound - 1).bit_length(), 1), _DIGIT_BITS)
        self._tiles = tiles = blocks_for(size, THREADS * 64 // key_bytes)
        self._array_bytes = blocks_for(size * key_bytes, 128) * 128
        self.nbytes = 4 * self._array_bytes + _DIGITS * (tiles + 1) * key_bytes
        key = BITS[key_bytes]
        self._count = Routine("sort.cu", f"CountDigits<{key}>", "4q", blocks=tiles)
        self._scan = Routine("sort.cu", f"ScanDigits<{key}>", "2q", blocks=_DIGITS)
        self._move = Routine("sort.cu", f"MoveByDigit<{key}>", "7q", blocks=tiles)

    def __call__(self, ctx: CudaContext, memory: int) -> tuple[int, int]:
        """The addresses of the sorted keys, and of where each of them was."""
        *arrays, counts = (memory + k * self._array_bytes for k in range(5))
        (keys, rows), spare = arrays[:2], arrays[2:]
        for shift in self._shifts:
            this_pass = keys, counts, self._size, shift
            if self._tiles > 1:
                self._count(ctx, *this_pass)
            if self._tiles > _FEW_TILES:
                self._scan(ctx, counts, self._tiles)
            self._move(ctx, *this_pass, rows if shift else 0, *spare)
            (keys, rows), spare = spare, [keys, rows]
        return keys, rows
