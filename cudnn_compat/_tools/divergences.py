"""Every known divergence from cuDNN and from hipDNN. `scan` and the porting guide's table are both made from this."""

from typing import NamedTuple

from .scan.findings import Kind


class Divergence(NamedTuple):
    source: str
    """What we diverge from."""
    subject: str
    difference: str
    advice: str
    patterns: str = ""
    """What `scan` reports: globs over `cudnn.name`, `graph.method`, `graph.method(keyword)`, `tensor.method`."""
    kind: Kind = Kind.DIFFERS


def _absent(source: str, subject: str, difference: str, advice: str, patterns: str) -> Divergence:
    return Divergence(source, subject, difference, advice, patterns, Kind.UNSUPPORTED)


KERNEL_PACKAGES = _absent(
    "cuDNN",
    "Kernel packages: `NSA`, `*Sm100`, `*_wrapper_sm100`, `frost`, `engines`, most of `ops`, `gemm` and `sdpa`",
    "Absent: NVIDIA's stand-alone kernels are not part of the graph API.",
    "Declare the computation as a graph, or keep the call behind `hasattr`.",
    "cudnn.frost cudnn.engines cudnn.NSA cudnn.*Sm100 cudnn.*_sm100",
)

FRONTEND = Divergence(
    "cuDNN",
    "`import cudnn`",
    "NVIDIA's package needs an NVIDIA GPU. With the alias, the import gives this one.",
    "Start the program with `cudnn-compat run`, or import `cudnn_compat`.",
    kind=Kind.SERVED,
)
TORCH_ATTENTION = Divergence(
    "PyTorch",
    "The cuDNN attention backend: `SDPBackend.CUDNN_ATTENTION`, `enable_cudnn_sdp`, `can_use_cudnn_attention`",
    'On ROCm, PyTorch alone stops with "No available kernel" or takes another backend. Our route serves it.',
    "Start the program with `cudnn-compat run`, or call `cudnn_compat.torch.install()`.",
    "torch.*.CUDNN_ATTENTION torch.*.enable_cudnn_sdp torch.*can_use_cudnn_attention",
    Kind.SERVED,
)
JAX = _absent(
    "JAX",
    '`implementation="cudnn"`, `jax._src.cudnn`',
    "Out of reach: XLA calls cuDNN from C++.",
    'Pass `implementation="xla"`, or leave it out.',
    "jax._src.cudnn jax._src.cudnn.*",
)
NATIVE_CODE = _absent(
    "cuDNN",
    "C++ and compiled code, `libcudnn.so` through `ctypes`, CuPy's `cudnn` module",
    "Out of reach: this package replaces Python modules, and has no C++ header or library.",
    "Declare the graph in Python, where `cudnn_compat.cudnn_frontend` has the C++ names, or port to MIOpen or hipDNN.",
    "cupy*.cudnn cupy*.cudnn.* nvidia.cudnn nvidia.cudnn.*",
)

DIVERGENCES = (
    FRONTEND,
    TORCH_ATTENTION,
    Divergence(
        "PyTorch",
        "The operators `aten._scaled_dot_product_cudnn_attention`, `_cudnn_attention_*`, `cudnn_convolution*`",
        "On ROCm, PyTorch alone raises that it was not compiled with cuDNN. Our route serves them.",
        TORCH_ATTENTION.advice,
        " ".join(
            f"{owner}.{name}"
            for owner in ("torch", "torch.ops.aten")
            for name in ("_scaled_dot_product_cudnn_attention*", "_cudnn_attention_*", "cudnn_convolution*")
        ),
        Kind.SERVED,
    ),
    _absent(
        "PyTorch",
        "The other cuDNN operators, such as `cudnn_batch_norm`, `cudnn_grid_sampler` and `_cudnn_rnn`",
        "On ROCm, PyTorch raises that it was not compiled with cuDNN, and our route leaves them alone.",
        "Call the ordinary function, such as `batch_norm`, `grid_sample`, `nn.LSTM` or `ctc_loss`.",
        " ".join(
            f"{owner}.{name}*"
            for owner in ("torch", "torch.ops.aten")
            for name in ("cudnn_batch_norm", "cudnn_grid", "cudnn_affine", "_cudnn_rnn", "_cudnn_ctc", "_cudnn_init")
        ),
    ),
    JAX,
    NATIVE_CODE,
    KERNEL_PACKAGES,
    _absent(
        "cuDNN 1.35",
        "The targets `gated_mlp` and `short_conv` of `fla.accelerate_fla`",
        "Absent: naming one raises `ImportError`, and fla's own code runs. The targets `gdn` and `kda` are here.",
        "Call `accelerate_fla()` without targets.",
        "cudnn.fla.mlp_last_path cudnn.fla.short_conv_last_path",
    ),
    _absent(
        "cuDNN 1.35",
        'Attention\'s `key_mask`, `sf_o` with its `scale_o`, and `block_descale_v_layout="token_swizzle_4"`',
        "Absent: only NVIDIA's Blackwell attention engines take this keyword.",
        "Use `bias` or `score_mod` for a mask, and `block_scale_quantize` on the output.",
        "graph.sdpa(key_mask) graph.sdpa*(sf_o) graph.sdpa_mxfp8(scale_o)",
    ),
    _absent(
        "cuDNN 1.35",
        "The keyword `ctx`",
        "Absent: this keyword serves NVIDIA's Python engines.",
        "Give the handle to `pygraph`, or to the `execute` that builds the graph.",
        "graph.build(ctx) graph.build_plans(ctx)",
    ),
    _absent(
        "cuDNN 1.35",
        "Functions on raw addresses: `gnn_*`, and the `nwh`, `b2b` and `fft` forms of `causal_conv1d`",
        "Absent: these bindings are not part of the graph API.",
        "Declare the computation as a graph, or use `cudnn.ops`.",
        "cudnn.gnn_* cudnn.causal_conv1d_nwh_* cudnn.b2b_causal_conv1d_* cudnn.*fft_causal_conv1d_* cudnn.CUTEDSL_*",
    ),
    _absent(
        "cuDNN 1.35",
        "`data_type.UINT32`, `data_type.FP8_E5M3`",
        "Absent: no engine stores this type.",
        "Use INT32 or INT64; for block scales, FP8_E4M3 or FP8_E8M0.",
        "cudnn.data_type.UINT32 cudnn.data_type.FP8_E5M3",
    ),
    _absent(
        "cuDNN",
        "Private names: `_pybind_module`, `graph._execute*`, and `_compiled_module`'s backend graph",
        "Absent: there is no compiled binding. `_compiled_module` has the enums and the public names only.",
        "Use the public names. `execute` takes raw addresses too.",
        "cudnn._pybind_module cudnn._compiled_module._* cudnn._compiled_module.backend_graph graph._execute* "
        "graph._lowered_graph graph._make_tensor graph._get_variant_pack_uids_sorted "
        "graph._prepare_variant_pack_template",
    ),
    Divergence(
        "cuDNN",
        "Vectorised layouts: `INT8x4`, `UINT8x4`, `INT8x32`, `F16x16`, a vector count above 1",
        "A tensor in a vectorised layout is refused when the graph is built.",
        "Declare plain INT8, UINT8 or HALF data, with any strides.",
        "cudnn.data_type.*INT8x* cudnn.tensor_reordering.INT8x32 cudnn.tensor_reordering.F16x16 "
        "tensor.set_vector_count_and_dimension",
    ),
    Divergence(
        "cuDNN",
        "Checks of the compute capability",
        "On ROCm this is the gfx number (9.4 on an MI300X, 11.0 on an RX 7900), which says nothing about support.",
        "Build the graph and catch `cudnnGraphNotSupportedError`.",
        "torch.cuda.get_device_capability torch.cuda.get_device_properties().m??or "
        "cupy.cuda.Device().compute_capability",
        Kind.GUARD,
    ),
    Divergence(
        "cuDNN",
        "`torch.version.cuda`, `torch.backends.cudnn.version()`",
        "On ROCm, torch gives no CUDA version, and MIOpen's in place of cuDNN's.",
        "Test `cudnn.backend_version()`.",
        "torch.version.cuda torch.backends.cudnn.version",
        Kind.GUARD,
    ),
    Divergence(
        "cuDNN",
        "FNUZ data: `torch.float8_e4m3fnuz`, `torch.float8_e5m2fnuz`",
        "MI300's fp8 codes are worth half of what `FP8_E4M3` and `FP8_E5M2` mean, so binding one family to a tensor of "
        "the other is a ValueError. Bytes and raw addresses cannot be checked.",
        "Declare such a tensor `FP8_E4M3_FNUZ` or `FP8_E5M2_FNUZ`, or keep the data in `float8_e4m3fn`.",
        "torch.float8_*fnuz ml_dtypes.float8_*fnuz",
    ),
    Divergence(
        "cuDNN",
        "`serialize`, `deserialize`, of a graph or a kernel cache",
        "The bytes are hipDNN's format with our kernels: NVIDIA's library cannot read them, nor we its bytes.",
        "Make stored graphs anew. Load only data that you trust as code.",
        "graph.serialize graph.deserialize",
    ),
    Divergence(
        "cuDNN",
        "Engine ids, plan names and knobs",
        "Engines and plans are our own. There are KERNEL_CFG and five tile knobs; unknown engine names bar nothing.",
        "Ask the graph for them, and drop tuning results that were saved from cuDNN.",
        "graph.deselect_engines graph.create_execution_plan",
    ),
    Divergence(
        "cuDNN",
        "An FP4_E2M1 output of RMS norm and SiLU under `heur_mode.OPENSOURCE`",
        "It is rounded like any output. NVIDIA's engine scales it by blocks, and leaves the scales in the workspace.",
        "Declare a `block_scale_quantize`.",
        "cudnn.heur_mode.OPENSOURCE",
    ),
    Divergence(
        "cuDNN",
        "`heur_mode`",
        "Every mode gives the same list of plans.",
        "Nothing. To choose by time, loop over the plans or run `cudnn-compat tune`.",
    ),
    Divergence(
        "cuDNN",
        "`sm_count`",
        "Plans are sized for that many compute units, but kernels are not kept off the others.",
        "To reserve compute units, use a stream with a CU mask.",
        "cudnn.pygraph(sm_count)",
    ),
    Divergence(
        "cuDNN",
        "`Handle`, `DeviceInfo`",
        "A handle is an int, but not a `cudnnHandle_t`. Its `device` has `arch`, and no compute capability.",
        "Get handles from `create_handle()`, and pass none to C code.",
        "cudnn.DeviceInfo",
    ),
    Divergence(
        "cuDNN",
        "Buffers",
        "An array that is too small, read-only as an output, or on the wrong device is refused, and one of another "
        "type gets a warning; cuDNN does not look.",
        "Fix the buffer. Of a raw address, only its side is checked: the host or a GPU.",
    ),
    Divergence(
        "cuDNN",
        "Buffers that overlap",
        "Two outputs in the same memory are refused. An input is copied first if its kernels cannot work in place, "
        "which is refused during a capture.",
        "Give each output its own memory, or keep to the in-place uses that docs/api.md lists.",
    ),
    Divergence(
        "cuDNN",
        "FLOAT matmul, convolution and attention",
        "They compute in float32, where cuDNN rounds the operands to TF32.",
        "For TF32's speed, on a card that has it, set `HIPDNN_ALLOW_TF32=1` or call "
        "`select_numeric_notes([numerical_note.DOWN_CONVERT_INPUTS])`.",
    ),
    Divergence(
        "cuDNN",
        "Tests that expect `cudnnGraphNotSupportedError`, or skip on it",
        "They may fail, since graphs that cuDNN has no engine for run here.",
        "Check the result in their place.",
    ),
    Divergence(
        "cuDNN",
        "Dropout and `rng`",
        "A seed gives other random bits than in cuDNN, though the same on every device.",
        "To compare results, take the mask from `rng_dump`.",
        "graph.sdpa*(rng_dump)",
    ),
    Divergence(
        "cuDNN",
        "Attention's lengths and masks",
        "Lengths mask without `use_padding_mask`, a row that sees no key gives zeros, and a BOOLEAN bias is refused.",
        "Pass lengths only where they should mask, and hide a key with a bias of `-inf`.",
    ),
    Divergence(
        "cuDNN",
        "`sdpa_mxfp8`, `sdpa_mxfp8_backward`",
        "The operands are dequantized to bfloat16 in the workspace, and the softmax is not quantized.",
        "Ask for the workspace size, and expect other rounding than Blackwell's.",
        "graph.sdpa_mxfp8 graph.sdpa_mxfp8_backward",
    ),
    _absent(
        "cuDNN 1.35",
        "Ragged or paged operands of `sdpa_mxfp8`",
        "Absent: MXFP8 attention takes dense operands only.",
        "Use `sdpa_fp8`, or pad to the longest sequence.",
        "graph.sdpa_mxfp8*(paged_attention_*) graph.sdpa_mxfp8*(max_total_seq_len_*)",
    ),
    Divergence(
        "cuDNN",
        "`peer_stats` of `batchnorm` and `batchnorm_backward`",
        "Statistics over two or more GPUs are refused.",
        "Use `genstats`, your own all-reduce, and `bn_finalize` of the C++ API.",
        "graph.batchnorm*(peer_stats)",
    ),
    Divergence(
        "cuDNN",
        "Inferred dims of a norm's dScale and dBias",
        "They follow the scale's dims, where 1.23 takes the input's with a first dim of 1.",
        "Nothing: the buffer is like the scale's.",
    ),
    Divergence(
        "cuDNN",
        "`block_scale_quantize` into the F8_128x4 order",
        "The scale's dims are padded to 128 rows and 4 columns, where cuDNN infers unpadded ones.",
        "Declare the padded dims, which are those of the buffer.",
    ),
    Divergence(
        "cuDNN",
        "F8_128x4 scales of the tokens of `moe_grouped_matmul`",
        "Each group's scales start on a new tile of 128 rows, as in cuDNN, unless both the declared rows and the bound "
        "array are just the tokens rounded up to 128: that is read as one matrix. A bare address has no size.",
        "With a bare address, declare the rows that the buffer has.",
        "graph.moe_grouped_matmul",
    ),
    Divergence(
        "cuDNN",
        "`is_negative_scale` of `block_scale_dequantize`",
        "A scale always counts with its sign; Blackwell drops the sign when this is False.",
        "Pass scales that are not negative.",
        "graph.block_scale_dequantize(is_negative_scale)",
    ),
    _absent(
        "cuDNN",
        "`torch.ops.cudnn.*` for the FFT and back-to-back convolutions and the graph networks, and 1.23's `sdpa`",
        "Absent: attention's `sdpa_fwd` and `sdpa_bwd`, linear attention, causal conv1d, the norms and the grouped "
        "matmul are here, as in 1.35.",
        "Call the functions of `cudnn.experimental.ops` and `cudnn.ops`.",
        "torch.ops.cudnn.sdpa torch.ops.cudnn.*[bt]_causal_conv1d* torch.ops.cudnn.agg_* torch.ops.cudnn.mha_*",
    ),
    Divergence(
        "cuDNN 1.35",
        "`cudnn.torch.install_sdpa_overrides` and `torch.nn.attention.varlen`",
        "`varlen_attn` stays on PyTorch's flash kernel, and `SdpaOverrides` has no `varlen_rejection_reasons`.",
        "Call `cudnn.sdpa_torch` with `cu_seqlens_q` and `cu_seqlens_kv` to run packed attention here.",
    ),
    Divergence(
        "cuDNN 1.23",
        "`execute(override_shapes=...)`, `build()` with no modes",
        "As in 1.35: the overrides are honoured, not dropped, and `build()` builds a plan too.",
        "Nothing.",
    ),
    Divergence(
        "cuDNN 1.35",
        "Automatic uids and names, and the integers of `data_type`",
        "As in 1.23: a tensor gets its uid when the graph is planned, an unnamed node is `op_N`, and the types from "
        "FP8_E4M3 on have 1.23's numbers.",
        "Read uids after planning or set them, name the nodes that you look up, and convert types by name.",
    ),
    Divergence(
        "cuDNN 1.35",
        "Unset intermediate and compute types",
        "With no intermediate type, a virtual tensor has its node's compute type, and that has at least 32 bits. "
        "In 1.35 both are the io type.",
        "Set `intermediate_data_type` to get the same rounding between nodes.",
    ),
    Divergence(
        "cuDNN 1.35",
        "Attention's results, where neither strides nor `out_dims` are given",
        "O and the gradients keep the order of heads and tokens that Q, K and V have in memory. 1.35 makes them "
        "row-major (B, H, S, D).",
        "Call `set_stride`, or allocate by `get_stride()`.",
    ),
    Divergence(
        "cuDNN 1.35",
        "`nodes`, `get_node`, `inspect`, `repr(graph)`",
        "Ports and parameters have hipDNN's names (`x`, `w`, `y`), and the fp8 attention nodes are SDPA nodes.",
        "Look the names up in `hipdnn_core.OPS`.",
        "graph.nodes graph.get_node graph.inspect",
    ),
    Divergence(
        "cuDNN 1.35",
        "The notes BATCH_INVARIANT, FULL_PRECISION_MATH and SUPPORTS_SDPA_STATS_STRIDE_OVERRIDE",
        "No plan has this note, so selecting it bars them all.",
        "Leave it out. FLOAT means float32 unless a plan has DOWN_CONVERT_INPUTS, and any stride can be overridden.",
        "cudnn.numerical_note.BATCH_INVARIANT cudnn.numerical_note.FULL_PRECISION_MATH cudnn.behavior_note.*STATS*",
    ),
    Divergence(
        "cuDNN C++",
        "`set_sm_count`, `set_sm_version`, `set_device_properties`, `deselect_shared_mem_greater_than`",
        "As in hipDNN, each records an error that every later step returns, and building needs a handle.",
        "Leave the call out, or use the Python API's `sm_count` and `device_property`.",
    ),
    Divergence(
        "cuDNN C++",
        "`create_execution_plan`",
        "As in hipDNN, it replaces the list of plans.",
        "Build and time each plan before you create the next, or use `add_engine`.",
    ),
    Divergence(
        "cuDNN C++",
        "`Tensor_attributes(value)`, `set_as_runtime_parameter`",
        "As in hipDNN, a plain scalar is a constant, and `set_as_runtime_parameter` drops the value.",
        "Pass `ScalarType.RUNTIME_PARAM` for a default that the variant pack may override.",
    ),
    Divergence(
        "cuDNN C++",
        "The backend API (`*Builder`), `experimental`, `DeviceProperties`, `score_modifiers::alibi_mask`, the enums' "
        "numbers",
        "Only the graph API is here, and its enums are numbered as hipDNN's.",
        "Declare a graph, use `set_alibi_mask`, and convert enums by name.",
    ),
    Divergence(
        "hipDNN",
        "Graphs and calls that hipDNN refuses",
        "Disconnected graphs, dims of 0 and a second `build_plans` work, and a barred plan gives way to the next.",
        "Nothing.",
    ),
    Divergence(
        "hipDNN",
        "Attention's `left_bound`",
        "As in cuDNN, it counts the diagonal. hipDNN's CPU reference, at 39f00801, sees one key more.",
        "To match that reference, add 1 to a left bound other than -1.",
    ),
    Divergence(
        "hipDNN",
        "A runtime scalar with a default",
        "An entry in the variant pack overrides the default; hipDNN ignores it.",
        "Leave the entry out to get the default.",
    ),
    Divergence(
        "hipDNN",
        "Plugins",
        "They are Python modules. `HIPDNN_PLUGIN_DIR` adds to our engines and is relative to the working folder.",
        "Use `PluginLoadingMode.ABSOLUTE` to leave our engines out.",
    ),
    Divergence(
        "hipDNN",
        "`create_execution_plans`, `autotune`",
        "An engine may offer several plans. `autotune` has a fixed number of runs and writes no file, and "
        "`HIPDNN_HEUR_CONFIG_PATH` is not read.",
        "Use `cudnn-compat tune` to keep the winners.",
    ),
    Divergence(
        "hipDNN",
        "`custom_op` nodes",
        "Absent; a stored graph that has one is refused by name.",
        "Declare the computation with other ops.",
    ),
)


def markdown_table() -> str:
    rows = [("From", "What", "Here", "What to do"), ("---",) * 4, *(row[:4] for row in DIVERGENCES)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
