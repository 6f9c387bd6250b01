"""The same network in int8 on the runtimes that a user would otherwise pick.

Each is quantized by its makers' own tool, with the settings that their manual gives. The imports
stand where they are used, so that a process which runs one peer loads no other's thread pool.
"""

import copy
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

os.environ.update(NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")  # Neither reports its use.

Run = Callable[[], object]


@dataclass(frozen=True)
class Peer:
    quantize: Callable[[nn.Module, Tensor, Path], Path]  # The model, its calibration, a folder.
    open: Callable[[Path, Tensor, int], Run]  # The file, one image, the threads.


def quantize_with_fx(model: nn.Module, images: Tensor, engine: str) -> nn.Module:
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    torch.backends.quantized.engine = engine
    prepared = quantize_fx.prepare_fx(
        copy.deepcopy(model), get_default_qconfig_mapping(engine), (images[:1],)
    )
    with torch.no_grad():
        for batch in images.split(8):
            prepared(batch)
    return quantize_fx.convert_fx(prepared)


def quantize_for_pytorch(engine: str, model: nn.Module, images: Tensor, folder: Path) -> Path:
    file = folder / f"{engine}.pt"
    torch.jit.trace(quantize_with_fx(model, images, engine), images[:1], check_trace=False).save(
        file
    )
    return file


def quantize_dynamically(engine: str, model: nn.Module, inputs: Tensor, folder: Path) -> Path:
    torch.backends.quantized.engine = engine
    int8 = torch.ao.quantization.quantize_dynamic(model, {nn.Linear, nn.LSTM})
    torch.jit.trace(int8, inputs[:1], check_trace=False).save(file := folder / f"{engine}.pt")
    return file


def open_in_pytorch(engine: str, file: Path, image: Tensor, threads: int) -> Run:
    torch.backends.quantized.engine = engine
    torch.set_num_threads(threads)
    return partial(torch.no_grad()(torch.jit.freeze(torch.jit.load(file).eval()).forward), image)


def export_float_onnx(model: nn.Module, images: Tensor, folder: Path) -> Path:
    file = folder / "float.onnx"
    torch.onnx.export(
        model, (images[:1],), file, input_names=["image"], opset_version=17, dynamo=False
    )
    return file


def quantize_to_onnx(
    model: nn.Module, images: Tensor, folder: Path, reduce_range: bool = False
) -> Path:
    from onnxruntime import quantization

    left = [{"image": image.numpy()} for image in images.split(1)]

    class OneByOne(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return left.pop() if left else None

    logging.getLogger().setLevel(logging.ERROR)
    file = folder / "int8.onnx"
    quantization.quant_pre_process(
        export_float_onnx(model, images, folder), file, skip_symbolic_shape=True
    )
    quantization.quantize_static(
        file,
        file,
        OneByOne(),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
    )
    return file


def to_dynamic_onnx(source: Path, file: Path) -> None:
    """One scale for each activation, found at run time."""
    from onnxruntime import quantization

    logging.getLogger().setLevel(logging.ERROR)
    quantization.quantize_dynamic(
        source,
        file,
        per_channel=True,
        op_types_to_quantize=["MatMul", "Gemm", "Attention", "LSTM"],
        extra_options={"DefaultTensorType": 1},
    )


def quantize_recurrent_onnx(model: nn.Module, inputs: Tensor, folder: Path) -> Path:
    to_dynamic_onnx(export_float_onnx(model, inputs, folder), file := folder / "dynamic.onnx")
    return file


def to_blockwise_onnx(source: Path, file: Path) -> None:
    """MatMulNBits: int8 weights and activations with a scale for each 128, and float attention."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    quantizer = MatMulNBitsQuantizer(
        str(source), bits=8, block_size=128, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def quantize_fused_onnx(
    convert: Callable[[Path, Path], None], model: nn.Module, inputs: Tensor, folder: Path
) -> Path:
    from onnxruntime.transformers import optimizer

    fused, file = folder / "fused.onnx", folder / f"{convert.__name__}.onnx"
    if not fused.exists():
        source = export_float_onnx(model, inputs, folder)
        optimizer.optimize_model(str(source), "bert").save_model_to_file(str(fused))
    convert(fused, file)
    return file


def open_in_onnx_runtime(file: Path, image: Tensor, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return partial(session.run, None, {"image": image.numpy()})


def quantize_with_nncf(
    model: nn.Module,
    images: Tensor,
    folder: Path,
    is_transformer: bool = False,
    full_range: bool = False,
) -> Path:
    import nncf
    import openvino

    nncf.disable_logging()
    source = openvino.convert_model(export_float_onnx(model, images, folder))
    samples = nncf.Dataset(images.split(1), Tensor.numpy)
    file = folder / "int8.xml"
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    options = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.DISABLE)
    int8 = nncf.quantize(
        source,
        samples,
        subset_size=len(images),
        model_type=kind,
        advanced_parameters=options if full_range else None,
    )
    openvino.save_model(int8, file, False)
    return file


def open_in_openvino(file: Path, image: Tensor, threads: int) -> Run:
    import openvino

    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    return partial(request.infer, image.numpy(), share_inputs=True, share_outputs=True)


def quantize_for_xnnpack(
    model: nn.Module, images: Tensor, folder: Path, is_dynamic: bool = False
) -> Path:
    """Through ExecuTorch, which is how a PyTorch model gets there."""
    from executorch import exir
    from executorch.backends.xnnpack.partition import xnnpack_partitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e import quantize_pt2e

    def export(module: nn.Module) -> Any:
        return torch.export.export(module, (images[:1].clone(),))

    quantizer = xnnpack_quantizer.XNNPACKQuantizer()
    quantizer.set_global(
        xnnpack_quantizer.get_symmetric_quantization_config(
            is_per_channel=True, is_dynamic=is_dynamic
        )
    )
    observed = quantize_pt2e.prepare_pt2e(export(model).module(), quantizer)
    for image in images.split(1):
        observed(image)
    edge = exir.to_edge_transform_and_lower(
        export(quantize_pt2e.convert_pt2e(observed)),
        partitioner=[xnnpack_partitioner.XnnpackPartitioner()],
    )
    file = folder / "int8.pte"
    file.write_bytes(edge.to_executorch().buffer)
    return file


def open_in_executorch(file: Path, image: Tensor, threads: int) -> Run:
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(threads)
    return partial(portable_lib._load_for_executorch(str(file)).forward, [image])


PEERS = {
    "PyTorch x86": Peer(partial(quantize_for_pytorch, "x86"), partial(open_in_pytorch, "x86")),
    "PyTorch oneDNN": Peer(
        partial(quantize_for_pytorch, "onednn"), partial(open_in_pytorch, "onednn")
    ),
    "XNNPACK": Peer(quantize_for_xnnpack, open_in_executorch),
    "ONNX Runtime": Peer(quantize_to_onnx, open_in_onnx_runtime),
    "OpenVINO": Peer(quantize_with_nncf, open_in_openvino),
}
TRANSFORMER_PEERS = {
    "PyTorch x86": Peer(partial(quantize_dynamically, "x86"), partial(open_in_pytorch, "x86")),
    "PyTorch oneDNN": Peer(
        partial(quantize_dynamically, "onednn"), partial(open_in_pytorch, "onednn")
    ),
    "XNNPACK": Peer(partial(quantize_for_xnnpack, is_dynamic=True), open_in_executorch),
    "ONNX Runtime": Peer(partial(quantize_fused_onnx, to_dynamic_onnx), open_in_onnx_runtime),
    "MatMulNBits": Peer(partial(quantize_fused_onnx, to_blockwise_onnx), open_in_onnx_runtime),
    "OpenVINO": Peer(partial(quantize_with_nncf, is_transformer=True), open_in_openvino),
}
RECURRENT_PEERS = {
    "PyTorch x86": TRANSFORMER_PEERS["PyTorch x86"],
    "PyTorch oneDNN": TRANSFORMER_PEERS["PyTorch oneDNN"],
    "ONNX Runtime": Peer(quantize_recurrent_onnx, open_in_onnx_runtime),
}
