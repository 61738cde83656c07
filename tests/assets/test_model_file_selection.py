"""Which of a repository's files are fetched."""

import pytest

from reprofarm.environment.assets.listing import worth_fetching


@pytest.mark.parametrize(
    ("kept", "skipped"),
    [
        ("model.safetensors config.json", "pytorch_model.bin tf_model.h5 flax_model.msgpack rust_model.ot model.onnx"),
        ("model.safetensors", "onnx/model_q4.onnx runs/events original/consolidated.00.pth openvino/model.xml"),
        (
            "model-00001-of-00002.safetensors model.safetensors.index.json",
            "pytorch_model-00001-of-00003.bin pytorch_model.bin.index.json",
        ),
        ("model.safetensors-00001-of-00094.safetensors", "pytorch_model.bin"),
        ("adapter_model.safetensors training_args.bin", "adapter_model.bin"),
        ("model.safetensors voices.bin projector.pt 2_Dense/pytorch_model.bin tokenizer.model", ""),
        ("model.fp16.safetensors pytorch_model.bin", ""),
        ("pytorch_model.bin modeling_custom.py", "onnx/model.onnx"),
        ("onnx/model.onnx config.json", "runs/events"),
        ("q4.gguf q8.gguf", ""),
    ],
)
def test_only_duplicates_are_skipped(kept: str, skipped: str) -> None:
    assert worth_fetching([*kept.split(), *skipped.split()]) == set(kept.split())
