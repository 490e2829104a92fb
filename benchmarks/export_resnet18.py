"""Exports timm/resnet18.a1_in1k for the study. Run it in a virtualenv of its own, with torch, timm and onnx.

python benchmarks/export_resnet18.py resnet18.onnx
"""

import sys

import timm
import torch

model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, torch.zeros(1, 3, 224, 224), sys.argv[1], opset_version=13, dynamo=False)
