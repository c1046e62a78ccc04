"""Runs the code that numba generates for CUDA on the CPU, from the LLVM IR on its way to NVIDIA's compiler.

A warp's lanes are coroutines, and each runs alone until its next shuffle, vote or barrier. A missing barrier therefore
gives a wrong result every time. numba's simulator has no warps, and calls a kernel's body as CPU code.
"""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np

_LIBC, _WARP, _CONTEXT, _STACK = ctypes.CDLL(None), 32, 8192, 2**18
# Never freed: their unwind tables would dangle, and crash the process's next C++ exception.
_ENGINES = []
_REGISTERS = ("tid.x", "ctaid.x", "ntid.x", "laneid")
_RUNTIME = f"""
@parameters = global ptr null
@contexts = global ptr null
@running = global i32 0
@exchanged = global [32 x i32] zeroinitializer
declare i32 @swapcontext(ptr, ptr)
define float @__nv_fast_fdividef(float %a, float %b) {{
  %c = fdiv float %a, %b
  ret float %c }}
define void @host.bar.warp.sync(i32 %mask) {{
  %lane = call i32 @host.read.ptx.sreg.laneid()
  %all = load ptr, ptr @contexts
  %own = getelementptr [{_CONTEXT} x i8], ptr %all, i32 %lane
  %scheduler = getelementptr [{_CONTEXT} x i8], ptr %all, i32 {_WARP}
  call i32 @swapcontext(ptr %own, ptr %scheduler)
  ret void }}
define i32 @publish(i32 %value) {{
  call void @host.bar.warp.sync(i32 0)
  %lane = call i32 @host.read.ptx.sreg.laneid()
  %own = getelementptr i32, ptr @exchanged, i32 %lane
  store i32 %value, ptr %own
  call void @host.bar.warp.sync(i32 0)
  ret i32 %lane }}
define {{i32, i1}} @host.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %step, i32 %clamp) {{
  %lane = call i32 @publish(i32 %value)
  %other = xor i32 %lane, %step
  %place = getelementptr i32, ptr @exchanged, i32 %other
  %found = load i32, ptr %place
  %result = insertvalue {{i32, i1}} zeroinitializer, i32 %found, 0
  ret {{i32, i1}} %result }}
define {{i32, i1}} @host.vote.sync(i32 %mask, i32 %mode, i1 %flag) {{
  %wide = zext i1 %flag to i32
  call i32 @publish(i32 %wide)
  %all = load <32 x i32>, ptr @exchanged, align 4
  %flags = trunc <32 x i32> %all to <32 x i1>
  %bits = bitcast <32 x i1> %flags to i32
  %result = insertvalue {{i32, i1}} zeroinitializer, i32 %bits, 0
  ret {{i32, i1}} %result }}
""" + "".join(
    f"""define {kind} @{name}(ptr %place, {kind} %value) {{
  %old = atomicrmw {operation} ptr %place, {kind} %value monotonic
  ret {kind} %old }}
"""
    for name, operation, kind in [
        ("host.atomic.load.add.f32.p0f32", "fadd", "float"),
        ("host.atomic.load.add.f64.p0f64", "fadd", "double"),
        ("___numba_atomic_float_min", "fmin", "float"),
    ]
)


class OnHost:
    """From a kernel's modules of IR. Its parameters are the words that the driver would be given."""

    def __init__(self, modules):
        entry = re.search(r'define void @"([^"]*grid_kernel[^"]*)"\((.*)\)', "".join(modules))
        self.kinds = [parameter.split()[0] for parameter in entry[2].split(", ")]
        whole, *others = (llvm.parse_assembly(_retargeted(text)) for text in (_caller(entry[1], self.kinds), *modules))
        for module in others:
            whole.link_in(module)
        for function in whole.functions:
            if function.is_declaration and not function.name.startswith("llvm."):
                llvm.add_symbol(function.name, _address(function.name.removeprefix("__nv_")))
        self.engine = llvm.create_mcjit_compiler(whole, llvm.Target.from_default_triple().create_target_machine(opt=0))
        self.engine.finalize_object()
        _ENGINES.append(self.engine)
        self.call = ctypes.CFUNCTYPE(None)(self.engine.get_function_address("call"))

    def __call__(self, blocks, threads, words, warp):
        assert len(words) == len(self.kinds)
        self._global("parameters", ctypes.c_void_p).value = words.ctypes.data
        self._global("ntid.x").value = threads
        for block in reversed(range(blocks)):  # no result may depend on their order
            self._global("ctaid.x").value = block
            for thread in range(0, threads, _WARP if warp else 1):
                self._global("tid.x").value = thread
                self._run_warp(thread, backwards=thread // _WARP % 2) if warp else self.call()

    def _run_warp(self, first, backwards):
        contexts, stacks = np.zeros((_WARP + 1, _CONTEXT // 8), np.uint64), np.empty((_WARP, _STACK), np.uint8)
        *lanes, scheduler = (ctypes.c_void_p(row.ctypes.data) for row in contexts)
        self._global("contexts", ctypes.c_void_p).value = contexts.ctypes.data
        for lane, context in enumerate(lanes):
            _LIBC.getcontext(context)
            contexts[lane, [1, 2, 4]] = scheduler.value, stacks[lane].ctypes.data, _STACK  # uc_link and uc_stack
            _LIBC.makecontext(context, self.call, 0)
        thread, number, running = map(self._global, ("tid.x", "laneid", "running"))
        while True:
            for lane in range(_WARP)[:: -1 if backwards else 1]:
                thread.value, number.value = first + lane, lane
                _LIBC.swapcontext(scheduler, lanes[lane])
            if not running.value:
                return
            assert running.value == _WARP, "some lanes wait for others that have left"

    def _global(self, name, kind=ctypes.c_int32):
        return kind.from_address(self.engine.get_global_value_address(name))


def _address(name):
    return ctypes.cast(getattr(_LIBC, name), ctypes.c_void_p).value


def _retargeted(text):
    text = re.sub(r"^(target |!nvvm|attributes ).*", "", text, flags=re.MULTILINE)
    return text.replace("llvm.nvvm.", "host.")


def _caller(name, kinds):
    lines = [_RUNTIME, f'declare void @"{name}"({", ".join(kinds)})']
    for register in _REGISTERS:
        lines += [f"@{register} = global i32 0", f"define i32 @host.read.ptx.sreg.{register}() {{"]
        lines += [f"%value = load i32, ptr @{register}", "ret i32 %value }"]
    lines += [
        "define void @call() {",
        "%all = load ptr, ptr @parameters",
        "atomicrmw add ptr @running, i32 1 monotonic",
    ]
    for i, kind in enumerate(kinds):
        lines += [f"%place{i} = getelementptr i64, ptr %all, i32 {i}", f"%value{i} = load {kind}, ptr %place{i}"]
    given = ", ".join(f"{kind} %value{i}" for i, kind in enumerate(kinds))
    lines += [f'call void @"{name}"({given})', "atomicrmw sub ptr @running, i32 1 monotonic", "ret void }"]
    return "\n".join(lines)
