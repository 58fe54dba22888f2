"""Emulated cards, for a machine that has none.

NVIDIA's own bindings load a stand-in for libcuda, so the launcher's calls arrive as a driver would get them. The
functions here have the signatures and the limits of cuda.h. A launch runs the kernel's own LLVM source on the CPU, one
thread at a time, so a missing barrier shows as a result that depends on their order or on the junk in fresh memory.
"""

import contextlib
import ctypes
import ctypes.util
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import llvmlite.binding as llvm
import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.compiler import building, cpu, ptx, team
from euler_jax.engine import cuda as backend
from euler_jax.engine import devices

H100_SHARED_BYTES = 227 * 1024
OUT_OF_MEMORY, LAUNCH_FAILED = 2, 719
_GUARD, _JUNK = 256, 0xFF
_functions, _sources = {}, {}
_ONE_CALL_AT_A_TIME = threading.RLock()  # the scheduler in driver.c has one set of threads


def exported(*types):
    """A function of the driver's. A failed assertion in it is kept for the test, since it cannot pass through C."""

    def register(method):
        def call(*arguments):
            try:
                with _ONE_CALL_AT_A_TIME:
                    if Driver.current.has_failed and method.__name__.startswith(("cuLaunch", "cuMem")):
                        return LAUNCH_FAILED
                    return method(Driver.current, *arguments) or 0
            except Exception as error:
                Driver.current.errors.append(error)
                return LAUNCH_FAILED

        _functions[method.__name__] = ctypes.CFUNCTYPE(c_int, *types)(call)
        return method

    return register


class Memory:
    """Junk, between guards that must stay as they are."""

    def __init__(self, size, card=None):
        self.size, self.card, self._bytes = size, card, np.full(size + 3 * _GUARD, _JUNK, np.uint8)
        self._first = _GUARD + -self._bytes.ctypes.data % _GUARD
        self.address = self._bytes.ctypes.data + self._first

    def check(self):
        outside = self._bytes[: self._first], self._bytes[self._first + self.size :]
        assert all((part == _JUNK).all() for part in outside), "a kernel wrote outside its memory"


class Driver:
    """Attributes: `launches` holds each one's card and sizes, and `copied` the bytes each way.

    From launch number `fails_at` on, every call that uses a card fails, as after a real fault.
    """

    current = None
    memory = {}  # noqa: RUF012 (arrays may be freed after their driver's test has ended)

    def __init__(self, room, backwards, edit, capability, free):
        self.attributes = {97: room, 75: capability[0], 76: capability[1]}
        self.backwards, self.edit, self.free = backwards, edit, free
        self.fails_at = None
        self.errors, self.launches, self.modules, self.copied = [], [], [], {"to": 0, "from": 0}
        self._threads = threading.local()

    @property
    def has_failed(self):
        return self.fails_at is not None and len(self.launches) >= self.fails_at

    @property
    def _contexts(self):
        return vars(self._threads).setdefault("stack", [])

    def _own(self, address, size=0):
        memory = self.memory[address]
        assert memory.card == self._contexts[-1] and size <= memory.size
        return memory

    @exported(c_uint)
    def cuInit(self, flags):
        assert flags == 0

    @exported(POINTER(c_int))
    def cuDriverGetVersion(self, version):
        version[0] = 13020

    @exported(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    @exported(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"emulated card\0", 14)

    @exported(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = self.attributes[attribute]

    @exported(POINTER(c_void_p), c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 1 + device

    @exported(c_void_p)
    def cuCtxPushCurrent(self, context):
        self._contexts.append(context - 1)

    @exported(POINTER(c_void_p))
    def cuCtxPopCurrent(self, context):
        context[0] = self._contexts.pop() + 1

    @exported(POINTER(c_uint64), c_size_t)
    def cuMemAlloc(self, pointer, size):
        assert size > 0
        if size > self.free:
            return OUT_OF_MEMORY
        memory = Memory(size, self._contexts[-1])
        pointer[0], self.memory[memory.address] = memory.address, memory

    @exported(c_uint64)
    def cuMemFree(self, pointer):
        del self.memory[self._own(pointer).address]

    @exported(c_uint64, c_void_p, c_size_t)
    def cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(self._own(target, size).address, source, size)
        self.copied["to"] += size

    @exported(c_void_p, c_uint64, c_size_t)
    def cuMemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, self._own(source, size).address, size)
        self.copied["from"] += size

    @exported(POINTER(c_void_p), c_char_p)
    def cuModuleLoadData(self, module, text):
        self.modules.append(SimpleNamespace(ptx=text.decode(), card=self._contexts[-1], allowed=48 * 1024))
        module[0] = len(self.modules)

    @exported(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        assert f".visible .entry {name.decode()}(" in self.modules[module - 1].ptx
        function[0] = module

    @exported(c_void_p, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= self.attributes[97]
        self.modules[function - 1].allowed = value

    @exported(c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p)
    def cuLaunchKernel(self, function, blocks, rows, layers, threads, high, deep, shared, stream, parameters, extra):
        module = self.modules[function - 1]
        assert module.card == self._contexts[-1] and (rows, layers, high, deep, stream, extra) == (
            1,
            1,
            1,
            1,
            None,
            None,
        )
        assert 0 < threads <= min(1024, int(re.search(r"\.maxntid (\d+)", module.ptx)[1]))
        assert 0 < blocks < 2**31 and shared <= module.allowed
        declared = re.findall(r"\.param (\S+) .*kernel_param_\d+", module.ptx)
        assert set(declared) == {".u64"} or set(declared) == {".b64"}
        used = [self._own(parameters[index][0]) for index in range(len(declared))]
        self.launches.append(SimpleNamespace(card=module.card, blocks=blocks, threads=threads, shared=shared))
        kernel, scratch = _for_host(self.edit(_sources[module.ptx])), Memory(shared)
        pointers = (c_void_p * len(used))(*(memory.address for memory in used))
        arguments = (
            c_void_p(kernel.address),
            blocks,
            threads,
            self.backwards,
            c_void_p(scratch.address),
            shared,
            pointers,
        )
        assert not _library().emulate(*arguments), "the threads of a block stopped at different barriers"
        for memory in (*used, scratch):
            memory.check()


@functools.cache
def _for_host(source):
    """The kernel as a function of one thread, with only what names the hardware replaced."""
    head, sites = re.search(r"define ptx_kernel void @kernel\((.*)\) convergent .*\{", source), itertools.count()
    opening = ["define void @kernel(i32 %thread, i32 %block, ptr %barrier, ptr %shared, ptr %given) {"]
    for index, name in enumerate(re.findall(r"%\w+", head[1])):
        opening += [f"{name}.at = getelementptr ptr, ptr %given, i32 {index}", f"{name} = load ptr, ptr {name}.at"]
    body = source[head.end() :].replace(team.THREAD, "add i32 %thread, 0").replace(team.BLOCK, "add i32 %block, 0")
    body = body.replace("addrspacecast ptr addrspace(3) @shared to ptr", "bitcast ptr %shared to ptr")
    body = re.sub(re.escape(team.BARRIER), lambda _: f"call void %barrier(i32 {next(sites)})", body)
    with building.LOCK:
        library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), cpu._target())
        library.add_object_file(llvm.ObjectFileRef.from_data(cpu._compile("\n".join(opening) + body)))
        library.finalize_object()
    return SimpleNamespace(library=library, address=library.get_function_address("kernel"))


@ctypes.CFUNCTYPE(c_void_p, c_char_p, c_int)
def _find(name, version):
    return ctypes.cast(_functions.get(name.decode()), c_void_p).value


@functools.cache
def _library():
    pytest.importorskip("cuda.bindings")
    if not shutil.which("cc") or ctypes.util.find_library("cuda"):
        pytest.skip("the emulator needs a C compiler, and no real driver; with one, run scripts/check_accelerator.py")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(__file__).with_name("driver.c"), f"{folder}/libcuda.so.1"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", target], check=True)
        library = ctypes.CDLL(target, ctypes.RTLD_GLOBAL)
    c_void_p.in_dll(library, "find").value = ctypes.cast(_find, c_void_p).value
    return library


@contextlib.contextmanager
def cards(count=1, *, room=H100_SHARED_BYTES, backwards=False, edit=str, capability=(9, 0), free=2**30, proved=True):
    """Within it the machine has these cards. `edit` changes what a kernel does, as a faulty compiler would."""
    _library()
    from euler_jax.compiler import cuda

    def card(ordinal):
        described = {"platform": "gpu", "device_kind": "emulated card", "local_hardware_id": ordinal}
        return SimpleNamespace(**described, memory_stats=lambda: {"bytes_limit": 2**30})

    def default_devices(real=devices.default_devices):
        """As on a machine with cards, a default device of the CPU leaves them alone."""
        return real() if jax.config.jax_default_device else list(map(card, range(count)))

    def noted(kernel, text=ptx.Kernel.ptx.fget):
        _sources[(found := text(kernel)).decode()] = kernel.source
        return found

    Driver.current = Driver(room, backwards, edit, capability, free)
    cuda.card.cache_clear()
    with (
        mock.patch.object(devices, "default_devices", default_devices),
        mock.patch.object(ptx.Kernel, "ptx", property(noted)),
        mock.patch.object(backend, "check_kernel", backend.check_kernel if proved else lambda *_: None),
    ):
        try:
            yield Driver.current
        finally:
            for error in Driver.current.errors:
                raise error


def uneven(seed=0, states=5, actions=3, **options):
    """Outcome lists of every length from 1, rewards that depend on the successor, and a start distribution."""
    rng = np.random.default_rng(seed)
    P = np.zeros((states, actions, states))
    for index, pair in enumerate(np.ndindex(states, actions)):
        length = 1 + (index + seed) % states
        P[pair][rng.permutation(states)[:length]] = rng.dirichlet(np.full(length, 3))
    options = {"start": rng.dirichlet(np.ones(states))} | options
    return ej.MDP.from_arrays(P, rng.random(P.shape), horizon=4, **options)


EULER = ej.agents.Euler(bonus_scale=0.01)  # its bounds soon leave their caps, so that every bit matters


def run(agent=EULER, mdps=None, episodes=40, seeds=3, *, backend="cuda", **options):
    options = {"checkpoints": [episodes // 4, episodes]} | options
    return ej.simulate(agent, mdps or uneven(), episodes, seeds, backend=backend, **options)


def numbers(result):
    """Drop what says where a result was computed."""
    return result.reset_coords(drop=True).drop_attrs()


def assert_has_the_cpus_bits(*arguments, machine=None, **options):
    """Run on an emulated card, with its threads in either order, and return the last launch."""
    expected = run(*arguments, backend="fused", **options)
    assert len(np.unique(expected["regret"][..., -1])) > 1
    for backwards in (False, True):
        with cards(backwards=backwards, **machine or {}) as driver:
            xr.testing.assert_equal(numbers(run(*arguments, **options)), numbers(expected))
    return driver.launches[-1]
