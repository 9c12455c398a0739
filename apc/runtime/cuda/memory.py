"""Device memory from the driver's stream-ordered allocator, which reuses it with no waiting."""

from apc.runtime.cuda.driver import LEGACY_STREAM, Device, Handle
from apc.runtime.memory import Array, address

ALIGNMENT = 256
"""Of the inputs that kernels are given, and of all that the driver allocates."""


class Pool:
    """Keeps what is freed for the next run, until it is dropped itself."""

    def __init__(self, device: Device) -> None:
        self.device = device
        driver = device.driver
        api = driver.api
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device.number
        self.handle = device.own(driver.cuMemPoolCreate(properties), driver.cuMemPoolDestroy)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        driver.cuMemPoolSetAttribute(self.handle.value, threshold, api.cuuint64_t(2**64 - 1))


class Allocation:
    """It is made in the order of one stream, and freed in that order when it is dropped."""

    def __init__(self, pool: Pool, size: int, stream: Handle) -> None:
        self.device = pool.device
        self.size = size
        self.stream = stream
        allocate = pool.device.driver.cuMemAllocFromPoolAsync
        self.address = int(allocate(max(size, 1), pool.handle.value, stream.value))
        self.lent_to: set[int] = set()
        """Other streams, on which work may still use it when it is dropped."""
        pool.device.when_dropped(self, _free, pool, self.address, stream, self.lent_to)

    def upload(self, array: Array) -> "Allocation":
        """The array must stay as it is until the stream has been waited for."""
        if self.size:
            copy = self.device.driver.cuMemcpyHtoDAsync
            copy(self.address, address(array), self.size, self.stream.value)
        return self

    def download(self, array: Array) -> Array:
        """The array is filled once the stream has been waited for."""
        if array.nbytes:
            copy = self.device.driver.cuMemcpyDtoHAsync
            copy(address(array), self.address, array.nbytes, self.stream.value)
        return array

    def read(self, array: Array) -> Array:
        """Download, and wait for that."""
        self.download(array)
        self.device.driver.cuStreamSynchronize(self.stream.value)
        return array


def _free(pool: Pool, start: int, stream: Handle, lent_to: set[int]) -> None:
    device = pool.device
    if lent_to == {LEGACY_STREAM}:
        device.wait(stream.value, device.mark(LEGACY_STREAM))
    elif lent_to:  # their owners may have destroyed them, so their handles cannot be used
        device.driver.cuCtxSynchronize()
    device.driver.cuMemFreeAsync(start, stream.value)
