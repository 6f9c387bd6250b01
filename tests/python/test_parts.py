"""A model that cannot be exported whole becomes the user's model with int8 parts."""

import io

import pytest
import torch
import torch.nn.functional as F
from support import block, ranges, share_of_equal_rows
from torch import nn


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.stride = nn.Conv2d(8, 1, 1), 2

    def forward(self, features):
        return self.scores(features).flatten(1)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = nn.Sequential(block(3, 8), block(8, 8)), Head()

    def forward(self, images, targets=None):
        features = self.backbone(torch.stack(images))
        scores = torch.cat([self.head(x) for x in (features, F.max_pool2d(features, 2))], 1)
        if self.training:
            return {"loss": F.mse_loss(scores.mean(1), targets)}
        return [row * self.head.stride if row.max() > -99 else None for row in scores]


@pytest.fixture
def trained(package):
    images = list(torch.randn(16, 3, 8, 8))
    with pytest.warns(UserWarning, match="These parts of it will be int8: backbone, head"):
        prepared = package.prepare_qat_fx(Detector(), package.QConfig(), (images[:2],))
    optimizer, losses = torch.optim.Adam(prepared.parameters(), 1e-2), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(prepared(images, torch.full((16,), 2.0))["loss"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2 and ranges(prepared).view(-1, 2)[:, 1].min() > 0
    return prepared.eval(), images


def stacked(model):
    return lambda images: torch.stack(model(list(images)))


def test_it_trains_with_its_own_loss_and_converts(package, trained):
    prepared, images = trained
    int8 = package.convert_fx(prepared)
    assert isinstance(int8, Detector) and not isinstance(int8, package.PreparedModule)
    assert {type(int8.backbone), type(int8.head)} == {package.QuantizedModule}
    assert share_of_equal_rows(stacked(prepared), stacked(int8), torch.stack(images)) > 0.7
    assert package.dump(int8).count("quantized::conv2d") == 3

    expected = int8(images)
    assert package.convert_fx(prepared, inplace=True) is prepared
    torch.testing.assert_close(prepared(images), expected, rtol=0, atol=0)


def test_it_can_be_pickled_but_is_no_one_file(package, trained):
    prepared, images = trained
    int8 = package.convert_fx(prepared)
    torch.save([prepared, int8], buffer := io.BytesIO())
    loaded = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    for model in (package.convert_fx(loaded[0]), loaded[1]):
        torch.testing.assert_close(model(images), int8(images), rtol=0, atol=0)

    with pytest.raises(package.Error, match=r"backbone, head.*get_submodule\('backbone'\).save"):
        int8.save("model.qatc")
    with pytest.raises(package.Error, match="several: backbone, head"):
        prepared.save("prepared.pt")
    int8.get_submodule("backbone").save("backbone.qatc")
    batch = torch.stack(images)
    assert torch.equal(torch.tensor(package.load("backbone.qatc")(batch)), int8.backbone(batch))
