"""Two GPUs that run nothing, behind Numba's built-in CUDA target.

It stands where the driver library does, so all of Numba's own code for contexts, streams, arguments and
launches runs. Each method is a function of the driver's C interface.
"""

import ctypes
import os
from typing import NamedTuple

from numba.cuda.cudadrv import driver, enums

ATTRIBUTES = {
    enums.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 9,
    enums.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: 132,
}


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
        self.calls, self.launches, self.contexts, self.waits = [], [], [], []
        self._kernels, self._buffers, self._ptx = [], [], ""
        driver._logger = driver.make_logger()
        vars(driver.driver).update(lib=self, is_initialized=True, initialization_error=None, pid=os.getpid())

    def __getattr__(self, function):
        name = function.removeprefix("cu").removesuffix("_v2")

        def call(*arguments):
            self.calls.append(name)
            if method := getattr(type(self), name, None):
                method(self, *(getattr(argument, "_obj", argument) for argument in arguments))
            return 0

        call.__name__ = function
        return call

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
        value.value = pointer

    def StreamSynchronize(self, stream):
        self.waits.append(_value(stream))

    def LinkAddData(self, state, kind, ptx, size, *options):
        self._ptx += ctypes.string_at(ptx, size).decode()

    def LinkComplete(self, state, image, size):
        image.value, size.value = ctypes.addressof(self._image), 1

    _image = ctypes.create_string_buffer(1)

    def ModuleLoadDataEx(self, module, *rest):
        module.value = len(self._kernels) + 1

    def ModuleGetFunction(self, function, module, name):
        declarations = (
            self._ptx.partition(f".entry {name.decode()}")[2].partition(")")[0].split(".param .")[1:]
        )
        self._kernels.append((name.decode(), [int(text.split()[0][1:]) // 8 for text in declarations]))
        function.value = len(self._kernels)

    def LaunchKernel(self, function, blocks, _y, _z, threads, _ty, _tz, shared, stream, pointers, extra):
        name, widths = self._kernels[_value(function) - 1]
        raw = [ctypes.string_at(pointer, width) for pointer, width in zip(pointers, widths, strict=True)]
        arguments = [int.from_bytes(value, "little", signed=True) for value in raw]
        self.launches.append(Launch(name, self.contexts[-1] - 1, _value(stream), blocks, threads, arguments))
