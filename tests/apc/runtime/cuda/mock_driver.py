"""A strict stand-in for NVIDIA's driver, underneath the real Python bindings.

Work is done at once, but each stream has a vector clock, so two uses of one allocation that
nothing puts in order are reported whatever the timing. To the host, no work is ever finished
until it has been waited for. Device addresses are made up, so the host cannot read them.
"""

import ctypes
import itertools
import re
import subprocess
import threading
import traceback
from collections import Counter
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

LEGACY = 1
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NOT_FOUND, NOT_READY, UNKNOWN = 1, 2, 100, 500, 600, 999
_FIRST_ADDRESS = 1 << 56
_PARAMETER_TYPES = {"p": c_size_t, "i": c_int, "u": c_uint, "b": c_ubyte, "s": c_char_p}


class Status(Exception):
    """An error that the real driver would return to a correct program."""


class Clock(Counter):
    """For each stream, how many of its operations are known to be over."""


@dataclass
class Block:
    data: np.ndarray
    pool: int | None
    written: Clock = field(default_factory=Clock)
    used: Clock = field(default_factory=Clock)


@dataclass
class Function:
    module: int
    name: str
    parameters: int
    shared: int = 48 * 1024


@dataclass
class Event:
    timed: bool
    clock: Clock | None = None
    time: int = 0


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_size_t),
        ("geometry", c_uint * 7),
        ("parameters", c_size_t),
        ("others", c_size_t * 3),
    )


def entry(parameters, needs_context=True):
    """A function of the C API, with a letter for the type of each parameter."""

    def mark(method):
        method.parameters, method.needs_context = parameters, needs_context
        return method

    return mark


def put(place, value, kind=c_size_t):
    kind.from_address(place).value = value


class MockDriver:
    def __init__(self, folder):
        self.lock, self.thread = threading.RLock(), threading.local()
        self._numbers, self._callbacks = itertools.count(0x1000, 16), {}
        self._next_address = _FIRST_ADDRESS
        self.objects, self.blocks = {}, {}
        self.reset()
        library = Path(folder) / "libcuda.so.1"
        source = Path(__file__).with_name("libcuda.c")
        link = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
        subprocess.run(["cc", *link, source, "-o", library], check=True)
        self._lookup = ctypes.CFUNCTYPE(c_size_t, c_char_p)(self._address_of)
        slot = c_size_t.in_dll(ctypes.CDLL(str(library)), "mock_lookup")
        slot.value = ctypes.cast(self._lookup, ctypes.c_void_p).value

    def reset(self):
        self.violations, self.calls, self.faults = [], Counter(), {}
        self.devices, self.capacity, self.initialised = 2, 1 << 28, False
        self.attributes = {75: 9, 76: 0, 97: 232448, 115: 1}
        self.kernels = {}
        """By name: a function of the grid, the block, the shared bytes and the arguments, where an
        address has become the bytes from there to the end of its allocation."""
        self.objects.clear()
        self.blocks.clear()
        self.host, self.streams = Clock(), {LEGACY: Clock()}
        self._downloads, self._running, self._spare, self.launched = [], [], {}, []

    def leaks(self):
        """What was made through the API and not destroyed."""
        made = [kind for kind, _ in self.objects.values() if kind not in ("function", "context")]
        return made + ["memory" for block in self.blocks.values() if block.pool]

    # The C interface

    def _address_of(self, name):
        method = getattr(self, name := name.decode(), None)
        if method is not None and name not in self._callbacks:
            types = (_PARAMETER_TYPES[letter] for letter in method.parameters)
            callback = ctypes.CFUNCTYPE(c_int, *types)(lambda *a: self._call(name, method, a))
            self._callbacks[name] = callback
        return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value if method else 0

    def _call(self, name, method, arguments):
        with self.lock:
            self.calls[name] += 1
            try:
                assert self.initialised or name in ("cuInit", "cuGetErrorString"), "no cuInit"
                assert self.contexts or not method.needs_context, "no context is current"
                if name in self.faults:
                    raise Status(self.faults[name])
                method(*arguments)
            except Status as status:
                return status.args[0]
            except Exception:
                self.violations.append(f"{name}: {traceback.format_exc()}")
                return UNKNOWN
            return 0

    @property
    def contexts(self):
        return vars(self.thread).setdefault("contexts", [])

    def _make(self, place, kind, value):
        self.objects[handle := next(self._numbers)] = kind, value
        if place:
            put(place, handle)
        return handle

    def _get(self, handle, kind):
        assert self.objects.get(handle, [None])[0] == kind, f"{handle:#x} is no live {kind}"
        return self.objects[handle][1]

    def _destroy(self, handle, kind):
        self._get(handle, kind)
        del self.objects[handle]

    # Order

    def _step(self, stream):
        """The clock of a new operation in a stream."""
        if stream != LEGACY:
            self._get(stream, "stream")
        clock = self.streams[stream]
        clock |= self.host
        clock[stream] += 1
        return Clock(clock)

    def _reach(self, clock):
        self.host |= clock
        for download in [d for d in self._downloads if d[0] <= self.host]:
            self._downloads.remove(download)
            ctypes.memmove(download[1], download[2], len(download[2]))

    def _find(self, address, size=0):
        for start, block in list(self.blocks.items()):
            if start <= address and address + size <= start + block.data.size:
                return block, block.data[address - start :]
        raise AssertionError(f"{size} bytes at {address:#x} are in no allocation")

    def _use(self, block, clock, writes):
        earlier = block.used if writes else block.written
        if not earlier <= clock:
            self.violations.append(f"a race: {clock} is not after {earlier}")
        block.used |= clock
        if writes:
            block.written = clock

    def _access(self, address, size, stream, writes):
        block, data = self._find(address, size)
        self._use(block, self._step(stream), writes)
        return data[:size]

    # What another library on the same GPU would do

    def new_stream(self, place=0):
        with self.lock:
            self.streams[stream := self._make(place, "stream", None)] = Clock()
            return stream

    def end_stream(self, stream):
        with self.lock:
            self._destroy(stream, "stream")

    def order(self, first, then):
        with self.lock:
            self.streams[then] |= self._step(first)

    def allocate(self, size, stream, pool=None):
        with self.lock:
            if (spare := self._spare.get((pool, stream, size))) and pool:
                address = spare.pop()
            else:
                address, self._next_address = self._next_address, self._next_address + (1 << 32)
            self.blocks[address] = Block(np.full(size, 255, np.uint8), pool)
            self._access(address, size, stream, writes=True)
            return address

    def free(self, address, stream):
        with self.lock:
            self._access(address, 0, stream, writes=True)
            block = self.blocks.pop(address)
            self._spare.setdefault((block.pool, stream, block.data.size), []).append(address)

    def write(self, address, array, stream):
        with self.lock:
            data = np.frombuffer(array.tobytes(), np.uint8)
            self._access(address, data.size, stream, writes=True)[:] = data

    def read(self, address, size, stream):
        with self.lock:
            return self._access(address, size, stream, writes=False).copy()

    # Devices and contexts

    @entry("u", needs_context=False)
    def cuInit(self, flags):
        assert flags == 0
        if not self.devices:
            raise Status(NO_DEVICE)
        self.initialised = True

    @entry("ip", needs_context=False)
    def cuGetErrorString(self, status, place):
        self._text = ctypes.create_string_buffer(b"the text for %d" % status)
        put(place, ctypes.addressof(self._text))

    @entry("p", needs_context=False)
    def cuDeviceGetCount(self, place):
        put(place, self.devices, c_int)

    @entry("pi", needs_context=False)
    def cuDeviceGet(self, place, number):
        assert 0 <= number < self.devices
        put(place, number, c_int)

    @entry("pii", needs_context=False)
    def cuDeviceGetName(self, place, length, device):
        ctypes.memmove(place, b"Mock\0junk"[:length], min(length, 9))

    @entry("pii", needs_context=False)
    def cuDeviceGetAttribute(self, place, attribute, device):
        put(place, self.attributes[attribute], c_int)

    @entry("pi", needs_context=False)
    def cuDevicePrimaryCtxRetain(self, place, device):
        self._make(place, "context", device)

    @entry("p", needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(self._get(context, "context"))

    @entry("p")
    def cuCtxPopCurrent(self, place):
        self.contexts.pop()

    @entry("")
    def cuCtxSynchronize(self):
        for clock in list(self.streams.values()):
            self._reach(clock)

    # Streams and events

    @entry("pu")
    def cuStreamCreate(self, place, flags):
        assert flags == 1, "a blocking stream waits for the default one, which is not modelled"
        self.new_stream(place)

    @entry("p")
    def cuStreamDestroy(self, stream):
        self.end_stream(stream)

    @entry("p")
    def cuStreamSynchronize(self, stream):
        self._reach(self._step(stream))

    @entry("ppu")
    def cuStreamWaitEvent(self, stream, event, flags):
        assert flags == 0
        self._step(stream)
        self.streams[stream] |= self._get(event, "event").clock

    @entry("pu")
    def cuEventCreate(self, place, flags):
        self._make(place, "event", Event(timed=not flags & 2))

    @entry("p")
    def cuEventDestroy(self, event):
        self._destroy(event, "event")

    @entry("pp")
    def cuEventRecord(self, event, stream):
        event = self._get(event, "event")
        event.clock, event.time = self._step(stream), len(self.launched)

    @entry("p")
    def cuEventQuery(self, event):
        if not self._get(event, "event").clock <= self.host:
            raise Status(NOT_READY)

    @entry("p")
    def cuEventSynchronize(self, event):
        self._reach(self._get(event, "event").clock)

    @entry("ppp")
    def cuEventElapsedTime(self, place, *events):
        """Every kernel takes a millisecond."""
        start, end = (self._get(event, "event") for event in events)
        assert all(event.timed and event.clock <= self.host for event in (start, end))
        put(place, end.time - start.time, c_float)

    # Memory

    @entry("pp")
    def cuMemPoolCreate(self, place, properties):
        pinned, no_handles, on_a_device = 1, 0, 1
        given = list((c_int * 4).from_address(properties))
        assert given == [pinned, no_handles, on_a_device, self.contexts[-1]]
        self._make(place, "pool", {})

    @entry("pip")
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert attribute == 4  # the release threshold
        self._get(pool, "pool")[attribute] = c_uint64.from_address(value).value

    @entry("p")
    def cuMemPoolDestroy(self, pool):
        self._destroy(pool, "pool")

    @entry("pppp")
    def cuMemAllocFromPoolAsync(self, place, size, pool, stream):
        assert size > 0
        self._get(pool, "pool")
        if size + sum(block.data.size for block in list(self.blocks.values())) > self.capacity:
            raise Status(OUT_OF_MEMORY)
        put(place, self.allocate(size, stream, pool))

    @entry("pp")
    def cuMemFreeAsync(self, address, stream):
        assert self.blocks[address].pool
        self.free(address, stream)

    @entry("pbpp")
    def cuMemsetD8Async(self, address, value, size, stream):
        self._access(address, size, stream, writes=True)[:] = value

    @entry("pppp")
    def cuMemcpyHtoDAsync(self, address, host, size, stream):
        self.write(address, np.frombuffer(ctypes.string_at(host, size), np.uint8), stream)

    @entry("pppp")
    def cuMemcpyDtoHAsync(self, host, address, size, stream):
        data = self.read(address, size, stream).tobytes()
        self._downloads.append((Clock(self.streams[stream]), host, data))

    @entry("pppp")
    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        self.write(to, self.read(source, size, stream), stream)

    # Kernels and graphs

    @entry("ps")
    def cuModuleLoadData(self, place, image):
        entries = re.findall(r"\.entry\s+(\w+)\s*\(([^)]*)\)", image.decode("ascii"))
        self._make(place, "module", {name: text.count(".param") for name, text in entries})

    @entry("p")
    def cuModuleUnload(self, module):
        assert all(clock <= self.host for m, clock in self._running if m == module), "it is in use"
        self._destroy(module, "module")

    @entry("pps")
    def cuModuleGetFunction(self, place, module, name):
        if (count := self._get(module, "module").get(name.decode())) is None:
            raise Status(NOT_FOUND)
        self._make(place, "function", Function(module, name.decode(), count))

    @entry("pii")
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= self.attributes[97]  # dynamic shared memory
        self._get(function, "function").shared = value

    def _describe(self, function, geometry, parameters):
        """The arguments are copied now, as the driver does."""
        function, (*sizes, shared) = self._get(function, "function"), geometry
        grid, block = tuple(sizes[:3]), tuple(sizes[3:])
        assert min(sizes) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16
        assert np.prod(block) <= 1024 and block[2] <= 64 and shared <= function.shared
        places = (c_size_t * function.parameters).from_address(parameters)
        return function, grid, block, shared, [ctypes.c_int64.from_address(p).value for p in places]

    def _execute(self, stream, function, grid, block, shared, words):
        """An allocation counts as written if it has changed."""
        self._get(function.module, "module")
        found = {word: self._find(word) for word in words if word >= _FIRST_ADDRESS}
        before = [(block, block.data.tobytes()) for block, _ in found.values()]
        arguments = [found[word][1] if word in found else word for word in words]
        self.kernels[function.name](grid, block, shared, arguments)
        clock = self._step(stream)
        for used, content in before:
            self._use(used, clock, writes=used.data.tobytes() != content)
        self._running.append((function.module, clock))
        self.launched.append((function.name, words))

    @entry("puuuuuuuppp")
    def cuLaunchKernel(self, function, *rest):
        *geometry, stream, parameters, extra = rest
        assert extra == 0
        self._execute(stream, *self._describe(function, geometry, parameters))

    def _node(self, address):
        node = NodeParameters.from_address(address)
        assert not any(node.others)
        return self._describe(node.function, list(node.geometry), node.parameters)

    @entry("pu")
    def cuGraphCreate(self, place, flags):
        assert flags == 0
        self._make(place, "graph", {})

    @entry("p")
    def cuGraphDestroy(self, graph):
        self._destroy(graph, "graph")

    @entry("ppppp")
    def cuGraphAddKernelNode(self, place, graph, after, count, parameters):
        nodes = self._get(graph, "graph")
        given = list((c_size_t * count).from_address(after)) if count else []
        assert given == list(nodes)[-1:], "a kernel does not wait for the one before"
        nodes[handle := next(self._numbers)] = self._node(parameters)
        put(place, handle)

    @entry("ppp")
    def cuGraphInstantiateWithFlags(self, place, graph, flags):
        assert flags == 0
        self._make(place, "executable", (graph, dict(self._get(graph, "graph"))))

    @entry("p")
    def cuGraphExecDestroy(self, executable):
        self._destroy(executable, "executable")

    @entry("ppp")
    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        graph, nodes = self._get(executable, "executable")
        assert node in self._get(graph, "graph")
        nodes[node] = self._node(parameters)

    @entry("pp")
    def cuGraphLaunch(self, executable, stream):
        for launch in self._get(executable, "executable")[1].values():
            self._execute(stream, *launch)
