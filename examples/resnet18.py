"""Saves timm's pretrained ResNet-18, unmodified. The weights come from huggingface.co.

./dev exec python examples/resnet18.py
qatc quantize resnet18.pt2 --calib photos/calib --preprocess imagenet -o resnet18.qatc
qatc eval resnet18.qatc --data photos/eval --preprocess imagenet --against resnet18.pt2
"""

import argparse

import timm
import torch


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a name that timm knows")
    parser.add_argument("--output", default="resnet18.pt2")
    arguments = parser.parse_args()
    model = timm.create_model(arguments.model, pretrained=True)
    example, sizes = torch.randn(2, 3, 224, 224), dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    program = torch.export.export(model.eval(), (example,), dynamic_shapes=(sizes,))
    torch.export.save(program, arguments.output)
    print("wrote", arguments.output)


if __name__ == "__main__":
    main()
