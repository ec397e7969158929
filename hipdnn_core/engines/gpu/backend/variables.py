"""Triton's environment variables that change a kernel's code. They are named here so that a hit imports no Triton."""

import os
import re

from ....runtime.targets import Target

_COMMON = """DISABLE_LLVM_OPT LLVM_PASS_PLUGIN_PATH LLVM_EXTRACT_DI_LOCAL_VARIABLES TRITON_DEBUG TRITON_F32_DEFAULT
    TRITON_ENABLE_ASAN TRITON_INSTRUMENTATION_MODE TRITON_KERNEL_OVERRIDE TRITON_OVERRIDE_ARCH TRITON_PASS_PLUGIN_PATH
    TRITON_PLUGIN_PATHS TRITON_SWAP_MIR.* USE_IR_LOC"""
_AMD = "AMDGCN_(?!ENABLE_DUMP).* TRITON_HIP_.*"
_NVIDIA = """ALLOW_LHS_TMEM_LAYOUT_CONVERSION DISABLE_MMA_V.* DISABLE_PTXAS_OPT PTXAS_OPTIONS TRITON_LIBDEVICE_PATH
    TRITON_ENABLE_EXPERIMENTAL_CONSAN TRITON_MOCK_PTX_VERSION TRITON_PTXAS.*_PATH"""


def code_variables(target: Target) -> dict[str, str]:
    """Those that are set."""
    names = re.compile("|".join(f"{_COMMON} {_AMD if target.is_amd else _NVIDIA}".split()))
    return {name: os.environ[name] for name in sorted(filter(names.fullmatch, os.environ))}
