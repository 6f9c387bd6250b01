import re
from pathlib import Path

import onnxruntime
import torch
from conftest import ROOT, sqnr


def test_the_pass_guide_shows_what_the_passes_do(qatc):
    """Each graph follows from the one before it. Calibration is the step that no pass takes."""
    sections = (ROOT / "docs" / "passes.md").read_text().split("\n## ")[1:]
    previous, shown = None, set()
    for section in sections:
        names = re.findall(r"`([a-z-]+)`", section.splitlines()[0])
        shown.update(names)
        blocks = re.findall(r"```\n(.*?)```", section, re.DOTALL)
        if blocks and names:
            result = qatc(
                "opt", "-", "--passes", ",".join(names), "--observer", "min_max", input=previous
            )
            assert blocks[0] == result, names
        previous = blocks[0] if blocks else previous
    known = (
        qatc.refuses("opt", "-", "--passes", "none", code=2).split("none of ")[1].splitlines()[0]
    )
    assert shown == set(known.split(", "))


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    prose = {page: re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL) for page in pages}
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):]+)\)", prose[page])]
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = Path(page.parent, name) if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], link
    assert links


def test_the_worked_example_quotes_the_source():
    """Each block of code is in the file that the paragraph before it names first."""
    parts = re.findall(
        r"\*\*\d\. (?:(?!```).)*?`(\S+\.cc)`.*?```cpp\n(.*?)```",
        (ROOT / "CONTRIBUTING.md").read_text(),
        re.DOTALL,
    )
    for name, code in parts:
        assert " ".join(code.split()) in " ".join((ROOT / name).read_text().split()), name
    assert len(parts) == 5


def test_the_examples_of_saving_and_exporting_run(qatc, network, fashion):
    def run(page):
        for block in re.findall(
            r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL
        ):
            exec(block, names)
            yield names.pop("scores", None)

    images = fashion[0][:8].clone()
    names = {
        "torch": torch,
        "onnxruntime": onnxruntime,
        "model": network,
        "example_input": images,
        "images": images,
    }
    list(run("command.md"))
    qatc.quantize("model.pt2", images, output="model.qatc")
    for name in ("model.onnx", "model.pt"):
        qatc("convert", "model.qatc", "-o", name)
    (expected,) = qatc.run("model.qatc", images)
    assert [sqnr(expected, torch.as_tensor(scores)) > 30 for scores in run("export.md")] == [
        True,
        True,
    ]
