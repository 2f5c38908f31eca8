"""Models, and training loops that print their losses."""

import os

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


def transformer(layers=6, batch_first=True, width=512, words=8000):
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=batch_first)
    return nn.Sequential(
        nn.Embedding(words, width),
        nn.TransformerEncoder(layer, layers, enable_nested_tensor=False),
        nn.Linear(width, words),
    )


# These two are small enough for the CPU to compute, and their tensors still span several handles.
def small_unet():
    return UNet3D((4, 8))


def small_transformer(batch_first=True):
    return transformer(1, batch_first, width=32, words=2000)


def show_losses(losses):
    for loss in losses:
        print(float(loss).hex(), flush=True)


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
        yield loss.item()


def _volumes(depths, side=96):
    return (torch.randn(2, 1, depth, side, side) for depth in depths)


def _sentences(lengths, words=8000):
    return (torch.randint(words, (16, length)) for length in lengths)


def _train_and_check(make_model, batches):
    losses = list(train(make_model, batches))
    if torch.cuda.get_allocator_backend() != "native":
        stats = gauges.stats()
        assert stats.allocations > 1000 and gauges.GIB < stats.peak_held <= stats.limit
        assert not gauges.SIMULATED or gauges.ledger().peak_bytes == stats.peak_held
    return losses


def _fill_the_device():
    """Until what comes next must overflow."""
    ballast = []
    for size in (64 * gauges.MIB, gauges.MIB, 16 << 10):
        on_host = gauges.stats().host_live
        while gauges.stats().host_live == on_host:
            ballast.append(device.block(size))
    return ballast


def _show_training(large, small):
    """Each is a model's maker and its batches. The large model works the allocator hard, but no CPU
    could compute it in time, so on the simulator the losses are those of the small one, which then
    trains in the memory that the large one has left."""
    losses = _train_and_check(*large)
    if gauges.SIMULATED:
        import real_values

        ballast = _fill_the_device() if "SNUG_OVERFLOW" in os.environ else None
        real_values.enable()
        losses = list(train(*small))
        del ballast
        assert 0 < losses[-1] < losses[0]
    show_losses(losses)


def unet():
    depths = [64, 96, 48, 128, 80, 112, 128, 56]
    small = _volumes([depth // 8 // 2 * 2 for depth in depths], side=8)
    _show_training((UNet3D, _volumes(depths)), (small_unet, small))


def language_model():
    lengths = [256, 512, 128, 384, 500, 200, 512, 77]
    small = _sentences([length // 32 for length in lengths], words=2000)
    _show_training((transformer, _sentences(lengths)), (small_transformer, small))


def fixed_shape():
    steps = train(UNet3D, _volumes([96] * 16))
    calls = [gauges.ledger().maps + gauges.ledger().unmaps for _ in steps]
    assert calls[0] > 0 and calls[7] == calls[-1], calls
