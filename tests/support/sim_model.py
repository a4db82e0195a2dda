"""A model on the simulated driver, whose steps take as long as the placement of its memory says."""

import os
from ctypes import c_float, c_uint64
from dataclasses import dataclass

from support import MIB
from support.sim_client import RELAXED

ONCE = 1000  # in thousandths of each byte


@dataclass
class Tensor:
    address: int
    size: int
    kernel: str  # tensors that name the same one share it
    reads: int = ONCE  # in each launch
    launches: int = 1  # in each step
    is_written: bool = False


class Model:
    def __init__(self, client, clock, graph=True, mark_every=32 * MIB):
        self.client, self.clock, self.uses_graph = client, clock, graph
        self.context, self.stream = client.get("cuCtxGetCurrent"), client.stream()
        self.tensors, self._mark_every = [], mark_every
        self._kernels, self._marks, self._step = {}, {}, None
        self._events = [client.get("cuEventCreate", 0) for _ in range(2)]

    def add(self, size, kernel, address=None, blank=False, **use):
        tensor = Tensor(address or self.client.alloc(size), size, kernel, **use)
        self.tensors.append(tensor)
        if not blank:
            self.write(tensor)
        self._step = None
        return tensor

    def write(self, tensor):
        for at in range(tensor.address, tensor.address + tensor.size, self._mark_every):
            self._marks[at] = os.urandom(8)
            self.client.write(at, self._marks[at])

    def change(self, tensor, **use):
        vars(tensor).update(use)
        self._step = None

    def remove(self, tensor):
        self.tensors.remove(tensor)
        self.client.free(tensor.address)
        span = range(tensor.address, tensor.address + tensor.size)
        self._marks = {at: mark for at, mark in self._marks.items() if at not in span}
        self._step = None

    def launch_as_if_loading(self, times):
        self.client.repeat(
            times, "cuLaunchKernel", self.client.kernel(), *[1] * 6, 0, 0, None, None
        )

    def is_whole(self):
        return all(self.client.read(at, 8) == mark for at, mark in self._marks.items())

    def _launch_of(self, tensor):
        client, address = self.client, tensor.address
        if tensor.kernel not in self._kernels:
            self._kernels[tensor.kernel] = client.kernel(
                "chase" if tensor.kernel == "chase" else "read"
            )
        if tensor.kernel == "chase":
            address = client.keep(c_uint64(address))
        values = (client.keep(c_uint64(value)) for value in (address, tensor.size, tensor.reads))
        shape = [1] * 6 + [0]
        pointers = client.keep((c_uint64 * 3)(*values))
        return ("cuLaunchKernel", self._kernels[tensor.kernel], *shape, self.stream, pointers, None)

    def _prepare(self):
        """The calls of one step, each with how often it is made."""
        calls = [(tensor.launches, *self._launch_of(tensor)) for tensor in self.tensors]
        if not self.uses_graph:
            return calls
        self.client.check("cuStreamBeginCapture_v2", self.stream, RELAXED)
        for call in calls:
            self.client.repeat(*call)
        self.client.check("cuStreamEndCapture", self.stream, graph := c_uint64())
        executable = self.client.get("cuGraphInstantiateWithFlags", graph.value, 0)
        return [(1, "cuGraphLaunch", executable, self.stream)]

    def step(self):
        """Returns its milliseconds on the GPU. The host is taken to need 20 more."""
        client, (start, end) = self.client, self._events
        self._step = self._step or self._prepare()
        client.check("cuEventRecord", start, self.stream)
        for times, *call in self._step:
            assert client.repeat(times, *call) == times
        client.check("cuEventRecord", end, self.stream)
        client.check("cuEventSynchronize", end)
        for tensor in self.tensors:
            if tensor.is_written:
                self.write(tensor)
        milliseconds = client.get("cuEventElapsedTime", start, end, kind=c_float)
        self.clock.advance((milliseconds + 20) / 1000, steps=1)
        return milliseconds

    def run(self, seconds):
        """Returns the median step of the last fifth of that time."""
        end, last = self.clock.now + seconds, []
        while self.clock.now < end:
            milliseconds = self.step()
            if self.clock.now > end - seconds / 5:
                last.append(milliseconds)
        return sorted(last)[len(last) // 2]
