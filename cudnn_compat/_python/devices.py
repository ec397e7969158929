"""Descriptions of a device, with which a graph can be built where that device is not."""

import json
from operator import index

from hipdnn_core import Device, DeviceKind, current_device, find_device, find_target

from .errors import InvalidValueError, translated


class DeviceInfo:
    """The device of a handle."""

    def __init__(self, device: Device) -> None:
        self.ordinal = device.ordinal
        """The GPU's number; -1 on the CPU."""
        self.arch = device.target.arch if device.target else "cpu"
        self.sm_count = device.target.compute_units if device.target else 0
        self.shared_memory_per_block_optin = device.target.shared_memory if device.target else 0

    def __repr__(self) -> str:
        return f"DeviceInfo(ordinal={self.ordinal}, arch={self.arch!r})"


class device_properties:
    """What building needs to know of a device. Give it to `pygraph` as `device_property`."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def serialize(self) -> str:
        """JSON that `create_device_properties` reads back."""
        target = self._device.target
        sizes = target and {
            "arch": target.arch,
            "compute_units": target.compute_units,
            "shared_memory": target.shared_memory,
        }
        return json.dumps({"kind": self._device.kind.value, **(sizes or {})})


@translated
def create_device_properties(source: int | str) -> device_properties:
    """Describe the device with a number, a GPU target such as `"gfx942"`, or what `serialize()` returned.

    Where graphs do not run on a GPU, number 0 is the device that they do run on.
    """
    if isinstance(source, str):
        is_json = source.lstrip().startswith("{")
        return device_properties(_from_json(source) if is_json else Device(DeviceKind.GPU, find_target(source)))
    current = current_device()
    return device_properties(
        current if index(source) == 0 and current.kind is not DeviceKind.GPU else find_device(f"gpu:{index(source)}")
    )


def with_compute_units(device: Device, count: int | None) -> Device:
    """The device as plans should see it when they are to use only `count` of its compute units."""
    if not (count and device.target) or count >= device.target.compute_units:
        return device
    return Device(device.kind, device.target.sized(count, device.target.shared_memory), device.ordinal)


def _from_json(text: str) -> Device:
    try:
        fields = json.loads(text)
        kind = DeviceKind(fields["kind"])
        if kind is DeviceKind.CPU:
            return Device(kind)
        sizes = index(fields["compute_units"]), index(fields["shared_memory"])
        if not 0 < min(sizes) <= max(sizes) < 2**31:
            raise ValueError(f"the sizes {sizes} are out of range")
        return Device(kind, find_target(fields["arch"]).sized(*sizes))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidValueError(
            f"the text is not from device_properties.serialize() of cudnn-compat: {error!r}"
        ) from None
