"""Two GPUs that run nothing, behind Numba's built-in CUDA target.

It stands where the driver library does, so all of Numba's own code for contexts, streams, arguments and
launches runs. Each method is a function of the driver's C interface.
"""

import ctypes
import os
import struct
from typing import NamedTuple

from numba.cuda.cudadrv import driver, enums

ATTRIBUTES = {
    enums.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 9,
    enums.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: 132,
}
CREATED_STREAM = 50
NOT_READY = 600


class Launch(NamedTuple):
    kernel: str
    device: int
    stream: int
    blocks: int
    threads: int
    arguments: list  # of integers, read with the widths that the kernel's PTX declares


def _value(argument):
    return getattr(argument, "value", argument) or 0


class MockDriver:
    def __init__(self):
        self.calls, self.launches, self.contexts = [], [], []
        self.work = []  # (what, stream), in the order of the calls; a wait also has the stream it is for
        self.failures = {}  # error codes, by function
        self._kernels, self._buffers, self._modules, self._events = [], [], [], []
        driver._logger = driver.make_logger()
        vars(driver.driver).update(lib=self, is_initialized=True, initialization_error=None, pid=os.getpid())

    def __getattr__(self, function):
        name = function.removeprefix("cu").removesuffix("_v2")

        def call(*arguments):
            self.calls.append(name)
            if method := getattr(type(self), name, None):
                method(self, *(getattr(argument, "_obj", argument) for argument in arguments))
            return self.failures.get(name, 0)

        call.__name__ = function
        return call

    __getitem__ = __getattr__

    def DriverGetVersion(self, version):
        version.value = 13990

    def GetErrorName(self, error, name):
        name.value = b"CUDA_ERROR_MOCKED"

    def DeviceGetCount(self, count):
        count.value = 2

    def DeviceGet(self, device, index):
        device.value = index

    def DeviceGetName(self, name, length, device):
        name.value = b"Mock GPU"

    def DeviceGetAttribute(self, value, attribute, device):
        value.value = ATTRIBUTES.get(attribute, 0)

    def DevicePrimaryCtxRetain(self, context, device):
        context.value = _value(device) + 1

    def CtxPushCurrent(self, context):
        self.contexts.append(_value(context))

    def CtxPopCurrent(self, context):
        context.value = self.contexts.pop()

    def CtxGetCurrent(self, context):
        context.value = self.contexts[-1] if self.contexts else 0

    def CtxGetDevice(self, device):
        device.value = self.contexts[-1] - 1

    def MemAlloc(self, pointer, size):
        self._buffers.append(ctypes.create_string_buffer(size))
        pointer.value = ctypes.addressof(self._buffers[-1])

    def PointerGetAttribute(self, value, attribute, pointer):
        value.value = _value(pointer)

    def StreamCreate(self, stream, flags):
        assert flags == 0, "the default stream must wait for this one"
        stream.value = CREATED_STREAM

    def StreamSynchronize(self, stream):
        self.work.append(("host waits", _value(stream)))

    def MemcpyHtoDAsync(self, target, source, size, stream):
        self.work.append(("upload", _value(stream)))

    def MemcpyDtoHAsync(self, target, source, size, stream):
        self.work.append(("download", _value(stream)))

    def EventCreate(self, event, flags):
        self._events.append(None)
        event.value = len(self._events)

    def EventRecord(self, event, stream):
        self._events[_value(event) - 1] = _value(stream) or 1
        self.work.append(("mark", _value(stream) or 1))

    def StreamWaitEvent(self, stream, event, flags):
        self.work.append(("wait", _value(stream) or 1, self._events[_value(event) - 1]))

    def LinkAddData(self, state, kind, ptx, size, *options):
        self._image = ctypes.create_string_buffer(ctypes.string_at(ptx, size))

    def LinkComplete(self, state, image, size):
        """The binary is the PTX itself."""
        image.value, size.value = ctypes.addressof(self._image), len(self._image)

    def ModuleLoadDataEx(self, module, image, *rest):
        self._modules.append(bytes(image).decode())
        module.value = len(self._modules)

    def ModuleGetFunction(self, function, module, name):
        entry = self._modules[_value(module) - 1].partition(f".entry {name.decode()}")[2]
        declarations = entry.partition(")")[0].split(".param .")[1:]
        self._kernels.append((name.decode(), [int(text.split()[0][1:]) // 8 for text in declarations]))
        function.value = len(self._kernels)

    def LaunchKernelEx(self, config, function, pointers, extra):
        blocks, _y, _z, threads, _ty, _tz, _shared, stream, attributes, count = struct.unpack_from(
            "7IPPI", config
        )
        assert (_y, _z, _ty, _tz, _shared, attributes, count, extra) == (1, 1, 1, 1, 0, 0, 0, None)
        self.work.append(("launch", stream))
        name, widths = self._kernels[_value(function) - 1]
        raw = [ctypes.string_at(pointer, width) for pointer, width in zip(pointers, widths, strict=True)]
        arguments = [int.from_bytes(value, "little", signed=True) for value in raw]
        self.launches.append(Launch(name, self.contexts[-1] - 1, _value(stream), blocks, threads, arguments))
