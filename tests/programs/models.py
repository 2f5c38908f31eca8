"""Training loops. Each prints its losses, which are zeros on the simulator."""

import device
import gauges
import torch
from torch import nn


def _convolutions(inputs, outputs):
    layers = []
    for channels in (inputs, outputs):
        layers += [nn.Conv3d(channels, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet3D(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128), inputs=1):
        super().__init__()
        width = widths[0]
        self.encode = _convolutions(inputs, width)
        self.inner = None
        if widths[1:]:
            self.inner = nn.Sequential(
                nn.Conv3d(width, width, 2, stride=2),
                UNet3D(widths[1:], width),
                nn.ConvTranspose3d(widths[1], width, 2, stride=2),
            )
            self.decode = _convolutions(2 * width, width)

    def forward(self, volume):
        skip = self.encode(volume)
        return skip if self.inner is None else self.decode(torch.cat([skip, self.inner(skip)], 1))


def transformer(layers=6, batch_first=True):
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=batch_first)
    return nn.Sequential(
        nn.Embedding(8000, 512),
        nn.TransformerEncoder(layer, layers, enable_nested_tensor=False),
        nn.Linear(512, 8000),
    )


def train(make_model, batches):
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(not gauges.SIMULATED)
    model = make_model().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch.cuda()).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        device.show(loss)
        yield


def _volumes(sides):
    return (torch.randn(2, 1, side, 96, 96) for side in sides)


def _sentences(lengths):
    return (torch.randint(8000, (16, length)) for length in lengths)


def _train_and_check(make_model, batches):
    for _ in train(make_model, batches):
        pass
    if torch.cuda.get_allocator_backend() != "native":
        stats = gauges.stats()
        assert stats.allocations > 1000 and gauges.GIB < stats.peak_held <= stats.limit
        assert not gauges.SIMULATED or gauges.ledger().peak_bytes == stats.peak_held


def unet():
    _train_and_check(UNet3D, _volumes([64, 96, 48, 128, 80, 112, 128, 56]))


def language_model():
    _train_and_check(transformer, _sentences([256, 512, 128, 384, 500, 200, 512, 77]))


def fixed_shape():
    steps = train(UNet3D, _volumes([96] * 16))
    calls = [gauges.ledger().maps + gauges.ledger().unmaps for _ in steps]
    assert calls[0] > 0 and calls[7] == calls[-1], calls
