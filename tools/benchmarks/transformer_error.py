"""How far pretrained transformers are from float, in qatc and in ONNX Runtime's two int8 modes.

The models come from Hugging Face. Each is measured if its kind of data is given.
"""

import argparse
import random
import subprocess
import tempfile
import warnings
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import peers
import torch
import transformers
from networks import OneOutput
from PIL import Image
from torch import Tensor, nn

QATC = "bazel-bin/tools/qatc"
TEXT_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": transformers.AutoModel,
    "dslim/bert-base-NER": transformers.AutoModelForTokenClassification,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.T5EncoderModel,
}


@dataclass
class Case:
    name: str
    model: nn.Module
    inputs: list[Tensor]  # The first half calibrates. A second input is the mask of real tokens.
    gives_logits: bool = False

    def error(self, expected: Tensor, actual: Tensor) -> float:
        """The mean KL divergence of logits, and else noise as a share of the variance."""
        real = self.half(1)[1].bool() if len(self.inputs) > 1 else ...
        expected, actual = (x[real].flatten(0, -2).double() for x in (expected, actual))
        if self.gives_logits:
            right, found = expected.log_softmax(1), actual.log_softmax(1)
            return float((right.exp() * (right - found)).sum(1).mean())
        return float((expected - actual).square().mean() / expected.var(0).mean())

    def half(self, which: int) -> list[Tensor]:
        return [x.chunk(2)[which] for x in self.inputs]


def text_cases(file: Path) -> Iterator[Case]:
    lines = random.Random(0).sample(file.read_text().splitlines(), 64)
    for name, kind in TEXT_MODELS.items():
        tokenizer, model = (
            transformers.AutoTokenizer.from_pretrained(name),
            kind.from_pretrained(name),
        )
        tokenizer.pad_token, model.config.use_cache = (
            tokenizer.pad_token or tokenizer.eos_token,
            False,
        )
        batch = tokenizer(
            lines, padding="max_length", truncation=True, max_length=48, return_tensors="pt"
        )
        inputs = [batch["input_ids"], batch["attention_mask"]]
        yield Case(name, OneOutput(model), inputs, "ModelFor" in kind.__name__)


def speech_cases(folder: Path) -> Iterator[Case]:
    name, clips = "openai/whisper-tiny", []
    for file in sorted(folder.glob("*.wav")):
        with wave.open(str(file)) as clip:
            if clip.getparams()[:3] != (1, 2, 16000):
                raise SystemExit(f"{file} is not mono, of 16 bits, at 16 kHz")
            clips.append(np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / 32768)
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extract(clips, sampling_rate=16000, return_tensors="pt")["input_features"]
    encoder = transformers.AutoModel.from_pretrained(name).encoder
    yield Case(f"{name}, encoder", OneOutput(encoder), [features])


def photo_cases(folder: Path) -> Iterator[Case]:
    files = random.Random(0).sample(sorted(folder.rglob("*.jpg")), 40)
    images = [Image.open(file).convert("RGB") for file in files]
    for name, kind in (
        ("facebook/dinov2-small", transformers.AutoModel),
        ("google/vit-base-patch16-224", transformers.AutoModelForImageClassification),
    ):
        pixels = transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
        yield Case(
            name,
            OneOutput(kind.from_pretrained(name)),
            [pixels["pixel_values"]],
            kind is not transformers.AutoModel,
        )


def in_qatc(case: Case, folder: Path, flags: list[str]) -> Tensor:
    for which, name in enumerate(("calib.npz", "test.npz")):
        np.savez(folder / name, **{f"input{i}": x for i, x in enumerate(case.half(which))})
    for command in (
        ["quantize", "model.pt", "--calib", "calib.npz", "-o", "int8.qatc", *flags],
        ["run", "int8.qatc", "--input", "test.npz", "-o", "out.npz"],
    ):
        subprocess.run(
            [Path(QATC).resolve(), *command, "--quiet"],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
    return torch.tensor(np.load(folder / "out.npz")["output0"])


def in_onnx_runtime(case: Case, folder: Path, convert: Callable[[Path, Path], None]) -> Tensor:
    """One sample at a time, since its dynamic scales span a whole batch."""
    convert(folder / "float.onnx", folder / "int8.onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it saturates on AVX2.
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
    names = [port.name for port in session.get_inputs()]
    feeds = (
        {name: x[None].numpy() for name, x in zip(names, sample)} for sample in zip(*case.half(1))
    )
    return torch.cat([torch.tensor(session.run(None, feed)[0]) for feed in feeds])


def measure(case: Case, folder: Path, efforts: list[str]) -> list[float]:
    model, test = case.model.eval(), case.half(1)
    torch.jit.trace(model, tuple(x[:2] for x in test), check_trace=False).save(folder / "model.pt")
    torch.onnx.export(
        model, tuple(x[:1] for x in test), folder / "float.onnx", opset_version=17, dynamo=False
    )
    with torch.no_grad():
        expected = model(*test)
    results = [in_qatc(case, folder, [f"--effort={effort}"]) for effort in efforts]
    results += [
        in_onnx_runtime(case, folder, convert)
        for convert in (peers.to_blockwise_onnx, peers.to_dynamic_onnx)
    ]
    return [case.error(expected, actual) for actual in results]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench transformer-error", description=__doc__)
    parser.add_argument("--text", type=Path, metavar="FILE", help="at least 64 lines of English")
    parser.add_argument("--speech", type=Path, metavar="FOLDER", help="ten or more .wav files")
    parser.add_argument("--photos", type=Path, metavar="FOLDER", help="at least 40 .jpg files")
    parser.add_argument("--efforts", nargs="+", default=["normal", "high"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    columns = [
        "Model",
        "Error",
        *(f"qatc, {each}" for each in arguments.efforts),
        "MatMulNBits",
        "Dynamic",
    ]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    for cases, data in (
        (text_cases, arguments.text),
        (speech_cases, arguments.speech),
        (photo_cases, arguments.photos),
    ):
        for case in cases(data) if data else ():
            with tempfile.TemporaryDirectory() as folder:
                errors = [
                    f"{error:.3g}" for error in measure(case, Path(folder), arguments.efforts)
                ]
            print(
                "|",
                " | ".join([case.name, "KL" if case.gives_logits else "noise", *errors]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
