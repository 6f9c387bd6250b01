"""Scales for each token in the user's own module, and Hugging Face's models as they load."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from conftest import outputs, sqnr
from support import train
from torch import nn


class Speech(nn.Module):
    """A 1-D convolution, and attention in four spellings."""

    def __init__(self):
        super().__init__()
        self.front = nn.Conv1d(1, 16, 4, padding="same")
        self.stock = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 4)

    def forward(self, x):
        q, k, v = self.qkv(self.stock(F.gelu(self.front(x)).mT)).chunk(3, -1)
        by_hand = (q @ k.mT / 4).softmax(-1) @ v
        scores = (k @ v.mT / 4).view(len(x), 1, x.size(2), -1) + x[:, None]
        by_hand = by_hand + scores.flatten(0, 1).softmax(-1) @ q
        return self.head(by_hand + F.scaled_dot_product_attention(k, q, v, is_causal=True))


def test_training_simulates_each_token(package):
    model, waves = Speech().eval(), torch.randn(64, 1, 6)
    prepared = package.prepare_qat_fx(model, package.QConfig(activations="per-token"), waves)
    int8 = package.convert_fx(train(prepared, waves).eval())
    assert package.dump(int8).count("quantized::attention") == 4
    errors = (outputs(prepared, waves)[0] - int8(waves)).abs().amax((1, 2))
    prepared.disable_fake_quant()
    rounding = (outputs(prepared, waves)[0] - int8(waves)).abs().amax((1, 2))
    assert errors.median() < rounding.median() / 3


def test_training_simulates_each_patch(package):
    model, images = nn.Sequential(nn.Conv2d(3, 8, (2, 3), (2, 3), (1, 0))), torch.randn(8, 3, 6, 7)
    prepared = package.prepare_qat_fx(model, package.QConfig(activations="per-token"), images)
    int8 = package.convert_fx(train(prepared, images).eval())
    assert "per_token" in package.dump(int8)
    assert sqnr(outputs(prepared, images)[0], int8(images)) > 60


@pytest.mark.parametrize("has_example", [True, False])
def test_a_state_with_static_ranges_loads_into_the_default(package, has_example):
    model, waves = Speech().eval(), torch.randn(8, 1, 6)
    for scheme, word in (("static", "quantized::matmul"), ("default", "per_token")):
        saved = package.prepare_fx(model, package.QConfig(activations=scheme), waves)
        saved(waves)
        resumed = package.prepare_fx(model, package.QConfig(), waves if has_example else None)
        resumed.load_state_dict(saved.state_dict())
        resumed(waves)
        int8 = package.convert_fx(resumed)
        assert word in package.dump(int8)
        assert sqnr(package.convert_fx(saved)(waves), int8(waves)) > 35


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def agreement(first, second):
    return (first == second).float().mean()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_an_encoders_padding_mask_has_one_row(package, transformers, attention):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=50, intermediate_size=16, attn_implementation=attention, **sizes
    )
    model, ids = transformers.BertModel(config).eval(), torch.randint(1, 50, (8, 6))
    batch = {"input_ids": ids, "attention_mask": (ids > 15).long()}
    int8 = package.quantize(model, [batch])
    assert "[?,1,?,?]" not in package.dump(int8)
    assert sqnr(model(**batch)[0], int8(**batch)[0]) > 30


def test_a_decoder_generates_and_stores_its_table_once(package, transformers):
    config = transformers.GPT2Config(
        vocab_size=900,
        n_embd=32,
        n_layer=1,
        n_head=2,
        n_positions=32,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=0,
    )
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(1, 900, (16, 6))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    int8 = package.quantize(model, [{**batch, "labels": ids}])
    graph = package.dump(int8)
    assert model.config.use_cache and graph.count("int8[900,32]") == 1
    assert graph.count("gelu_tanh_polynomial") == 1
    assert "causal=1" in graph and "[?,1,?,?]" not in graph
    assert sqnr(model(**batch).logits, int8(**batch).logits) > 25

    torch.save(copy.deepcopy(int8), buffer := io.BytesIO())
    int8 = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    batch["attention_mask"][:8, :3] = 0
    batch["attention_mask"][0, :5] = 0
    found, expected = (each.generate(**batch, max_new_tokens=2)[:, 6:] for each in (int8, model))
    assert agreement(found[:8], expected[:8]) > 0.6 and agreement(found[8:], expected[8:]) > 0.6
    with pytest.raises(package.Error, match="output_hidden_states"):
        int8.generate(ids, max_new_tokens=1, output_hidden_states=True)


def test_an_encoder_and_decoder_generate(package, transformers):
    config = transformers.WhisperConfig(
        vocab_size=60,
        num_mel_bins=8,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        max_source_positions=10,
        max_target_positions=40,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        init_std=0.3,
    )
    model, features = (
        transformers.WhisperForConditionalGeneration(config).eval(),
        torch.randn(16, 8, 20),
    )
    int8 = package.quantize(model, [{"input_features": features}])
    for beams in (1, 2):
        found, expected = (
            each.generate(features, max_new_tokens=3, num_beams=beams) for each in (int8, model)
        )
        assert len(expected.unique(dim=0)) > 3 and agreement(found, expected) > 0.6


def small_t5(transformers, **more):
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 3}
    config = transformers.T5Config(vocab_size=50, **sizes, **more)
    return transformers.T5ForConditionalGeneration(config).eval()


def test_a_position_bias_joins_a_padding_mask(package, transformers):
    model, ids = small_t5(transformers, decoder_start_token_id=0), torch.randint(1, 50, (8, 6))
    batch = {"input_ids": ids, "attention_mask": (ids > 15).long(), "decoder_input_ids": ids[:, :4]}
    int8 = package.quantize(model, [batch])
    assert package.dump(int8).count("quantized::attention") == 3
    assert sqnr(model(**batch).logits, int8(**batch).logits) > 30


def test_a_decoder_with_no_first_token_is_refused(package, transformers):
    model = small_t5(transformers, decoder_start_token_id=None)
    with pytest.raises(package.Error, match="no decoder_start_token_id"):
        package.quantize(model, [torch.randint(1, 50, (8, 6))])


def test_a_decoder_that_generates_no_text_is_given_none(package, transformers):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.BartConfig(vocab_size=50, d_model=16, **sizes)
    model, ids = transformers.BartModel(config).eval(), torch.randint(3, 50, (8, 6))
    int8 = package.quantize(model, [{"input_ids": ids, "labels": torch.arange(8)}])
    assert sqnr(model(ids)[0], int8(ids)[0]) > 30


def test_a_generate_that_calls_a_layer_by_itself_is_refused(package):
    class Writer(nn.Sequential):
        def generate(self, x, whole):
            return (self(x) if whole else self[1](self[0](x))).argmax(-1)

    model, ids = Writer(nn.Embedding(9, 8), nn.Linear(8, 9)), torch.randint(9, (4, 5))
    int8 = package.quantize(model, [ids])
    assert torch.equal(int8.generate(ids, whole=True), int8(ids).argmax(-1))
    with pytest.raises(package.Error, match="calls one Embedding by itself"):
        int8.generate(ids, whole=False)
