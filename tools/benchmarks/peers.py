"""The same network in int8 on the runtimes that a user would otherwise pick."""

import copy
import logging
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import openvino
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx


def quantize_with_fx(model: nn.Module, images: Tensor, engine: str) -> nn.Module:
    torch.backends.quantized.engine = engine
    prepared = quantize_fx.prepare_fx(
        copy.deepcopy(model), get_default_qconfig_mapping(engine), (images[:1],)
    )
    with torch.no_grad():
        for batch in images.split(8):
            prepared(batch)
    return quantize_fx.convert_fx(prepared)


class OneByOne(quantization.CalibrationDataReader):
    def __init__(self, images: Tensor) -> None:
        self.left = [{"image": image.numpy()} for image in images.split(1)]

    def get_next(self) -> Any:
        return self.left.pop() if self.left else None


def quantize_to_onnx(
    model: nn.Module, images: Tensor, folder: Path, reduce_range: bool = False
) -> Path:
    logging.getLogger().setLevel(logging.ERROR)
    source, result = folder / "float.onnx", folder / "int8.onnx"
    torch.onnx.export(
        model, (images[:1],), source, input_names=["image"], opset_version=17, dynamo=False
    )
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source,
        result,
        OneByOne(images),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=unsigned,
    )
    return result


def open_in_onnx_runtime(file: Path, image: Tensor, threads: int) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"image": image.numpy()})


def contenders(
    model: nn.Module, image: Tensor, onnx_file: Path, threads: int
) -> dict[str, Callable[[], object]]:
    """For each peer, a function that runs the model once."""

    def in_pytorch(engine: str) -> Callable[[], object]:
        int8 = quantize_with_fx(model, image, engine)
        frozen = torch.jit.freeze(torch.jit.trace(int8, image, check_trace=False))
        return lambda: frozen(image)

    torch.set_num_threads(threads)
    runs = {
        "PyTorch x86": in_pytorch("x86"),
        "PyTorch oneDNN": in_pytorch("onednn"),
        "ONNX Runtime": open_in_onnx_runtime(onnx_file, image, threads),
    }
    # OpenVINO crashes on some networks, DenseNet among them, so another process tries it first.
    trial = "import openvino, sys; openvino.Core().compile_model(sys.argv[1], 'CPU')"
    if subprocess.run([sys.executable, "-c", trial, onnx_file], check=False).returncode != 0:
        return runs
    compiled = openvino.Core().compile_model(onnx_file, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    return runs | {
        "OpenVINO": lambda: request.infer(image.numpy(), share_inputs=True, share_outputs=True)
    }
