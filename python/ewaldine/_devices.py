from typing import NamedTuple

from ewaldine import _core


class DeviceInfo(NamedTuple):
    device: str
    """What to pass as `device`."""
    name: str
    memory: int
    """In bytes."""


def devices() -> list[DeviceInfo]:
    """The CPU, followed by every usable GPU."""
    return [DeviceInfo(*row) for row in _core.devices()]
