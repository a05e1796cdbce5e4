"""What a launch returns, and how a kernel turns a failure into an error."""

from __future__ import annotations

from typing import Self

import phi_lite as phi

SUCCESS, INVALID_PARAMETER, RUNTIME_ERROR, NOT_ENOUGH_WORKSPACE, NOT_IMPLEMENTED = range(5)
NAMES = ("success", "invalid parameter", "runtime error", "not enough workspace", "not implemented")
FAILURES = range(1, len(NAMES))


class Status(int):
    """A code from 0 to 4 that remembers the call which returned it, and why."""

    call: str
    reason: str

    def __new__(cls, code: int, call: str = "a call", reason: str = "") -> Self:
        status = super().__new__(cls, code)
        status.call, status.reason = call, reason
        return status


def check(status: int) -> None:
    """Raise `DeviceError`, naming the call, unless the `status` of a launch is 0."""
    if not isinstance(status, int) or not 0 <= status < len(NAMES):
        raise phi.InvalidArgumentError(
            f"check: status must be what a launch returned, 0 to 4, not {status!r}."
        )
    if status != SUCCESS:
        raise device_error(status if isinstance(status, Status) else Status(status))


def device_error(status: Status) -> phi.DeviceError:
    code = int(status)
    reason = f": {status.reason}" if status.reason else "."
    return phi.DeviceError(f"{status.call} failed with status {code} ({NAMES[code]}){reason}", code)


def runtime_error(call: str, reason: str) -> phi.DeviceError:
    return device_error(Status(RUNTIME_ERROR, call, reason))
