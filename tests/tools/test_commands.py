"""quantize, eval, bench, dump and opt, as a user meets them."""

import os
import pty
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROGRAM, outputs, save, sqnr, trace
from torch import nn

COMMANDS = ["quantize", "prepare", "train", "convert", "run", "eval", "bench", "dump", "opt"]


def test_eval_measures_what_pytorch_does(qatc, network, fashion):
    images, labels = fashion
    qatc.quantize(network, images[:100])
    expected, actual = outputs(network, images)[0], qatc.run("int8.qatc", images)[0]
    scores = qatc.json(
        "eval",
        "int8.qatc",
        "--data",
        save(images, labels=labels),
        "--against",
        "model.pt",
        "--json",
    )

    def percent(hits):
        return pytest.approx(100 * hits.double().mean().item())

    assert scores["top1"] == percent(actual.argmax(1) == labels)
    assert scores["top5"] == percent((actual.topk(5).indices == labels[:, None]).any(1))
    assert scores["against"]["top1"] == percent(expected.argmax(1) == labels)
    assert scores["agreement"] == percent(actual.argmax(1) == expected.argmax(1))
    assert scores["sqnr_db"] == pytest.approx(sqnr(expected, actual), abs=0.01)
    assert scores["agreement"] > 98 and scores["top1"] > 85


@pytest.mark.parametrize("observer", ["histogram", "percentile", "min_max", "moving_average"])
def test_every_observer_gives_a_close_model(qatc, network, fashion, observer):
    images = fashion[0][:64]
    qatc.quantize(network, images, flags=["--observer", observer])
    assert sqnr(outputs(network, images)[0], qatc.run("int8.qatc", images)[0]) > 28


def test_the_histogram_does_not_depend_on_the_order_of_the_data(qatc):
    model, samples = nn.Linear(64, 2), torch.randn(200, 64) * torch.logspace(-3, 1, 200)[:, None]
    files = []
    for ordered in (samples, samples.flip(0)):
        qatc.quantize(model, ordered, flags=["--activation-bits", 4, "--effort", "low"])
        files.append(Path("int8.qatc").read_bytes())
    assert files[0] == files[1]


def peak_megabytes(*arguments):
    child = subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0
    return usage.ru_maxrss / 1024


def test_calibration_streams(qatc):
    model = trace(nn.Conv2d(3, 2, 1, stride=8), torch.zeros(1, 3, 8, 8))
    peaks = []
    for count in (100, 1000):  # 79 MB and 786 MB, in files with holes.
        np.lib.format.open_memmap("data.npy", "w+", np.float32, (count, 3, 256, 256))
        peaks.append(
            peak_megabytes(
                "quantize", model, "--calib", "data.npy", "--observer", "min_max", "-o", "out.qatc"
            )
        )
    assert peaks[1] < peaks[0] + 50


def test_calibrating_in_pytorch_gives_the_same_file(qatc, network, fashion):
    images = fashion[0][:32]
    qatc.quantize(network, images, flags=["--effort", "low", "--write-config", "low.json"])
    qatc("prepare", "model.pt", "--config", "low.json", "-o", "prepared.pt")
    assert "Calibrate" in qatc.refuses("convert", "prepared.pt", "-o", "other.qatc")
    prepared = torch.jit.load("prepared.pt")
    for batch in images.split(8):
        outputs(prepared, batch)
    prepared.save("prepared.pt")
    qatc("convert", "prepared.pt", "-o", "other.qatc")
    assert Path("other.qatc").read_bytes() == Path("int8.qatc").read_bytes()


def test_a_config_file_sets_layers_apart(qatc, network, fashion):
    Path("rules.json").write_bytes(
        b'\xef\xbb\xbf{\r\n  // Narrow, but for the head.\r\n  "weight_bits": 4,\r\n'
        b'  "rules": [{"op": "linear", "weight_bits": 8},\r\n'
        b'            {"module": "stem", "keep_float": true}]\r\n}\r\n'
    )
    report = qatc.quantize(
        network, fashion[0][:8], flags=["--config", "rules.json", "--activation-bits", 6]
    )
    assert [node["module"] for node in report["float_nodes"]] == ["stem.0"]
    assert 0.9 < report["int8_mac_fraction"] < 1
    nodes = [
        node
        for node in qatc.json("dump", "int8.qatc", "--format", "json")["nodes"]
        if "weight" in node
    ]
    assert [node["weight"].get("bits") for node in nodes] == [None, 4, 4, 4, 4, 4, 8]
    assert nodes[1]["type"]["bits"] == 6


@pytest.mark.parametrize(
    "text,cause",
    [
        ('{"weight_bit": 4}', "no key 'weight_bit'; did you mean 'weight_bits'?"),
        ('{"weight_bits": "4"}', "'weight_bits' must be an integer"),
        ('{"observer": "minmax"}', "did you mean 'min_max'?"),
        ('{"rules": [{"keep_float": true}]}', "rule 1: it needs a 'module'"),
        ('{"rules": [{"module": "heed"}]}', "did you mean 'head'?"),
        ('{\n"rules": [}', "line 2"),
    ],
)
def test_a_wrong_config_is_named(qatc, network, text, cause):
    Path("rules.json").write_text(text)
    assert cause in qatc.refuses(
        "prepare",
        trace(network, torch.zeros(1, 1, 28, 28)),
        "--config",
        "rules.json",
        "-o",
        "out.pt",
    )


def test_bench_profiles_every_layer(qatc, network, fashion):
    report = qatc.quantize(network, fashion[0][:8])
    result = qatc.json(
        "bench",
        "int8.qatc",
        "--batch-size",
        3,
        "--threads",
        2,
        "--seconds",
        0,
        "--profile",
        "--json",
    )
    assert result["input_shapes"] == [[3, 1, 28, 28]] and result["threads"] == 2
    assert 0 < result["min_ms"] <= result["median_ms"]
    assert sum(layer["macs"] for layer in result["layers"]) == 3 * report["macs"]
    assert all(layer["share_of_peak"] > 0 for layer in result["layers"] if layer["macs"])
    assert "add" in {op for layer in result["layers"] for op in layer["fused"]}
    assert "libtorch" in qatc("bench", "model.pt", "--seconds", 0)


def test_bench_times_the_first_samples_of_some_data(qatc, network, fashion):
    qatc.quantize(network, fashion[0][:8])
    command = ["bench", "int8.qatc", "--seconds", 0, "--input", save(fashion[0][:8, :, :24])]
    assert qatc.json(*command, "--json")["input_shapes"] == [[1, 1, 24, 28]]
    assert qatc.json(*command, "--batch-size", 3, "--json")["input_shapes"] == [[3, 1, 24, 28]]
    assert "excludes" in qatc.refuses(*command, "--input-shape", "1,1,28,28", code=2)


def test_opt_continues_where_dump_stops(qatc, network, fashion):
    model, data = trace(network, fashion[0]), save(fashion[0][:8])
    Path("low.json").write_text('{"effort": "low"}')
    flags = ["--calib", data, "--config", "low.json"]
    early = qatc("dump", model, "--after", "fold-bn", *flags, "--full")
    late = qatc(
        "opt", "-", "--passes", "place-quantize,quantize-weights,rewrite-adds,lower", input=early
    )
    qatc("quantize", model, *flags, "-o", "int8.qatc")
    assert late == qatc("dump", "int8.qatc", "--full")
    Path("brief.ir").write_text(qatc("dump", model, "--after", "fuse"))
    assert "--full" in qatc.refuses("opt", "brief.ir", "--passes", "freeze-bn,fold-bn")


WRONG_MODELS = {
    "state dict": lambda model: torch.save(model.state_dict(), "model.pt"),
    "pickled module": lambda model: torch.save(model, "model.pt"),
    "before PyTorch 1.6": lambda model: torch.save(
        model, "model.pt", _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda model: Path("model.pt").write_bytes(b'\x20\0\0\0\0\0\0\0{"weight":{}}'),
    "git lfs pull": lambda model: Path("model.pt").write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    ),
    "truncated": lambda model: Path("model.pt").write_bytes(
        Path(trace(model, torch.zeros(1, 2))).read_bytes()[:-99]
    ),
    "No such file": lambda model: None,
}


@pytest.mark.parametrize("cause", WRONG_MODELS)
def test_a_wrong_model_file_is_named_for_what_it_is(qatc, cause):
    WRONG_MODELS[cause](nn.Linear(2, 2))
    assert cause in qatc.refuses(
        "quantize", "model.pt", "--calib", save(torch.zeros(2, 2)), "-o", "out.qatc"
    )


def test_a_truncated_archive_and_a_config_in_utf16_say_what_is_wrong(qatc):
    model, data = trace(nn.Linear(2, 2), torch.zeros(1, 2)), Path(save(torch.zeros(2, 2)))
    command = ["quantize", model, "--calib", data, "-o", "out.qatc"]
    Path("config.json").write_text("{}", "utf-16")
    assert "JSON in UTF-8" in qatc.refuses(*command, "--config", "config.json")
    data.write_bytes(data.read_bytes()[:-30])
    assert "truncated" in qatc.refuses(*command)


def test_dump_says_that_it_has_no_use_for_high_effort(qatc):
    Path("config.json").write_text('{"effort": "high"}')
    model = trace(nn.Linear(2, 2), torch.zeros(1, 2))
    assert "high effort has no effect" in qatc.call("dump", model, "--config", "config.json").stderr


@pytest.mark.parametrize("name", ["int8.qatc", "int8.pt"])
def test_a_quantized_model_is_not_quantized_again(qatc, network, fashion, name):
    qatc.quantize(network, fashion[0][:8], output=name)
    assert "already quantized" in qatc.refuses(
        "quantize", name, "--calib", "data.npz", "-o", "again.qatc"
    )


@pytest.mark.parametrize(
    "line,cause",
    [
        ("quantise", "did you mean 'quantize'?"),
        ("quantize model.pt -o out.qatc", "--calib is required"),
        ("quantize model.pt --calib data.npz -o out.bin", "must end in .qatc"),
        ("quantize model.pt --calib data.npz -o model.pt", "would be lost"),
        ("quantize model.pt --calib data.npz -o out.qatc --weight-bits 9", "from 2 to 8"),
        ("bench model.pt --input-shape 1,two", "no shape"),
        ("bench model.pt --isa scalar", "for .qatc files"),
        ("dump model.pt --after lower", "add --calib"),
    ],
)
def test_wrong_usage_exits_with_2(qatc, line, cause):
    trace(nn.Linear(2, 2), torch.zeros(1, 2))
    assert cause in qatc.refuses(*line.split(), code=2)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_are_right_but_for_their_files(qatc, command):
    examples = qatc(command, "--help").split("EXAMPLES:\n")[1].strip().splitlines()
    for example in examples:
        assert "No such file" in qatc.refuses(*shlex.split(example.split("|")[0])[1:])
    assert examples


def test_a_full_disk_loses_nothing(qatc, network, fashion):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    qatc.quantize(network, fashion[0][:8])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = qatc.call(
        "quantize", "model.pt", "--calib", "data.npz", "-o", "int8.qatc", preexec_fn=limit
    )
    assert done.returncode == 1 and "cannot write int8.qatc" in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_progress_shows_on_a_terminal_alone(qatc, network, fashion):
    command = [
        "quantize",
        trace(network, fashion[0]),
        "--calib",
        save(fashion[0][:8]),
        "-o",
        "int8.qatc",
    ]
    screen, terminal = pty.openpty()
    subprocess.run([PROGRAM, *command], stderr=terminal, check=True)
    assert b"calibrating [" in os.read(screen, 4096)
    assert qatc.call(*command).stderr == ""


def test_bash_completes_commands_flags_and_choices(qatc):
    script = qatc("completion", "bash")

    def completions(*words):
        line = f"COMP_WORDS=(qatc {' '.join(words)}); COMP_CWORD={len(words)}"
        line += "; _qatc; echo ${COMPREPLY[*]}"
        return subprocess.check_output(["bash", "-c", f"{script}\n{line}"], text=True).split()

    assert completions("qu") == ["quantize"]
    assert completions("quantize", "--out") == ["--output", "--outputs"]
    assert completions("dump", "--format", "''") == ["text", "dot", "json"]
    assert completions("quantize", "--calib", "''") == []  # So the shell offers files.
    assert "-l format -x -a 'text dot json'" in qatc("completion", "fish")
