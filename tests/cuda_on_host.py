"""Runs the code that numba generates for CUDA on the CPU.

numba's simulator calls a kernel's body as CPU code, whose types and library functions are not quite the GPU's. This
takes the LLVM IR on its way to NVIDIA's compiler instead.
"""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np
from numba import _helperlib

_REGISTERS = ("tid.x", "ctaid.x", "ntid.x")


class OnHost:
    """From a kernel's modules of IR. Its arguments are passed as the driver takes them, as an array of pointers."""

    def __init__(self, modules):
        entry = re.search(r'define void @"([^"]*grid_kernel[^"]*)"\((.*)\)', "".join(modules))
        self.name, kinds = entry[1], [parameter.split()[0] for parameter in entry[2].split(", ")]
        whole, *others = (llvm.parse_assembly(_retargeted(text)) for text in (_caller(self.name, kinds), *modules))
        for module in others:
            whole.link_in(module)
        for function in whole.functions:
            if function.is_declaration and function.name.startswith("__nv_"):
                llvm.add_symbol(function.name, _from_libm(function.name.removeprefix("__nv_")))
        llvm.add_symbol("numba_attempt_nocopy_reshape", _helperlib.c_helpers["attempt_nocopy_reshape"])
        self.engine = llvm.create_mcjit_compiler(whole, llvm.Target.from_default_triple().create_target_machine(opt=0))
        self.engine.finalize_object()
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int32] * 3)(
            self.engine.get_function_address("call")
        )

    def launch(self, blocks, threads, pointers):
        for block in reversed(range(blocks)):  # no result may depend on their order
            for thread in range(threads):
                self.call(pointers, thread, block, threads)

    def __call__(self, blocks, threads, *arguments):
        values = list(_flattened(arguments))
        self.launch(blocks, threads, np.array([value.ctypes.data for value in values]).ctypes)


def _from_libm(name):
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value


def _retargeted(text):
    text = re.sub(r"^(target |!nvvm|attributes ).*", "", text, flags=re.MULTILINE)
    return text.replace("llvm.nvvm.read.ptx.sreg.", "read.")


def _caller(name, kinds):
    lines = [f'declare void @"{name}"({", ".join(kinds)})']
    lines += ["define float @__nv_fast_fdividef(float %a, float %b) {", "%c = fdiv float %a, %b", "ret float %c }"]
    for register in _REGISTERS:
        lines += [f"@{register} = global i32 0", f"define i32 @read.{register}() {{"]
        lines += [f"%value = load i32, ptr @{register}", "ret i32 %value }"]
    lines += [f"define void @call(ptr %all, {', '.join(f'i32 %{register}' for register in _REGISTERS)}) {{"]
    lines += [f"store i32 %{register}, ptr @{register}" for register in _REGISTERS]
    for i, kind in enumerate(kinds):
        lines += [f"%slot{i} = getelementptr ptr, ptr %all, i32 {i}", f"%place{i} = load ptr, ptr %slot{i}"]
        lines += [f"%value{i} = load {kind}, ptr %place{i}"]
    given = ", ".join(f"{kind} %value{i}" for i, kind in enumerate(kinds))
    return "\n".join([*lines, f'call void @"{name}"({given})', "ret void }"])


def _flattened(given):
    if isinstance(given, tuple):
        for each in given:
            yield from _flattened(each)
    elif isinstance(given, np.ndarray):
        yield from map(np.array, (0, 0, given.size, given.itemsize, given.ctypes.data, *given.shape, *given.strides))
    else:
        yield np.array(given)
