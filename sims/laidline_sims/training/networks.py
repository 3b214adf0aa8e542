"""Ripple's two networks: chips into gains, and audio back into chips."""

import math

import torch
from torch import Tensor, nn

from laidline_sims.training.layers import (
    BANDS,
    DYNAMIC_RANGE,
    Bands,
    Dense,
    GatedBlock,
    Past,
    band_shapes,
    centred,
    delayed,
    gated,
    log_levels,
    ripple_filter,
)
from laidline_stream.carriers.ripple import layout

MAX_GAIN_DB = 6.0
NEPERS_PER_DB = math.log(10) / 20


class MarkerNetwork(nn.Module):
    """Step j takes frame j's spectrum and frame j+1's chips, and gives frame j-1's gains."""

    WIDTH = 96
    CHIP_TAPS = 2 * layout.CHIP_LOOKAHEAD + 1
    spreading: Tensor

    def __init__(self) -> None:
        super().__init__()
        bin_hz = 0.5 / layout.FRAME_SECONDS
        chips = self.CHIP_TAPS * layout.CHIPS
        self.bands = Bands(layout.MARKER_BINS, bin_hz)
        spreading = band_shapes(layout.MARKER_BINS, bin_hz).T.contiguous()
        self.register_buffer("spreading", spreading, persistent=False)
        self.ripple_filter = ripple_filter()
        self.front = Dense(3 * BANDS + chips, 2 * self.WIDTH)
        self.blocks = nn.ModuleList(GatedBlock(self.WIDTH) for _ in range(2))
        self.out = Dense(self.WIDTH, 3 * BANDS, 0.05)
        self.patterns = nn.Parameter(self._cosines())
        self.by_level = nn.Parameter(torch.full((BANDS,), -0.5))
        self.cancel = Dense(2 * BANDS, BANDS, 0.01)

    def _cosines(self) -> Tensor:
        patterns = torch.zeros(self.CHIP_TAPS, layout.CHIPS, BANDS)
        across = (torch.arange(BANDS) + 0.5) * math.pi / BANDS
        for chip in range(layout.CHIPS):
            patterns[layout.CHIP_LOOKAHEAD, chip] = 0.8 * torch.cos((6 + 2 * chip) * across)
        return patterns.reshape(-1, BANDS)

    def gains_db(self, power: Tensor, chips: Tensor, past: Past) -> Tensor:
        logs, peak = log_levels(power, past, memory=40)
        joined = past.extend(logs, 2, BANDS)
        now = delayed(joined, 2, 1)
        changes = [(now - other) @ self.ripple_filter for other in (logs, delayed(joined, 2, 2))]
        change = torch.tanh(0.5 * torch.cat(changes, -1))
        level = centred(torch.relu(now - (peak - DYNAMIC_RANGE)))

        rows = self.CHIP_TAPS - 1
        sent = past.extend(chips, rows, layout.CHIPS)
        chips = torch.cat([delayed(sent, rows, delay) for delay in range(self.CHIP_TAPS)], -1)

        x = gated(self.front(torch.cat([level, change, chips], -1)), self.WIDTH)
        for block in self.blocks:
            x = block(x, past, 1)
        strength, freely, offset = torch.split_with_sizes(self.out(x), [BANDS] * 3, -1)
        # `cancel` offsets the ripple that the speech has of its own.
        wanted = chips @ self.patterns + self.cancel(change) + offset
        gains = wanted * (2 * torch.sigmoid(strength + self.by_level * level)) + freely
        return torch.tanh(gains * (1 / MAX_GAIN_DB)) * MAX_GAIN_DB

    def factors(self, gains_db: Tensor) -> Tensor:
        """What to multiply each bin by to get the mark alone."""
        return torch.exp(gains_db @ (self.spreading * NEPERS_PER_DB)) - 1

    def forward(self, spectrum: Tensor, chips: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        past = Past(state)
        return self.factors(self.gains_db(self.bands(spectrum), chips, past)), past.state()


class ReaderNetwork(nn.Module):
    """Each hop gives the chips of a frame centred READER_LOOKAHEAD hops earlier."""

    DILATIONS = (1, 2, 1)
    HEADROOM = 1e10  # keeps a very quiet line's softest sounds clear of the log's floor

    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.width = width
        self.bands = Bands(layout.READER_WINDOW // 2 + 1, layout.RATE / layout.READER_WINDOW)
        self.ripple_filter = ripple_filter()
        self.trust = Dense(2 * BANDS, 2 * BANDS, 0.3)
        self.front = Dense(3 * BANDS, 2 * width)
        self.blocks = nn.ModuleList(GatedBlock(width) for _ in self.DILATIONS)
        self.out = Dense(width, layout.CHIPS, 0.1)
        for name, layer in self.named_modules():
            if isinstance(layer, Dense):
                layer.is_rounded = name.endswith(("front", "mix"))

    def logits(self, power: Tensor, past: Past, every_hop: bool = True) -> Tensor:
        """Training knows the grid, so it skips the odd hops."""
        logs, peak = log_levels(power * self.HEADROOM, past, memory=80)
        joined = past.extend(logs, 3, BANDS)
        taps = [logs, *(delayed(joined, 3, delay) for delay in (1, 2, 3)), peak]
        if not every_hop:
            taps = [tap[:, :: layout.PHASES] for tap in taps]
        # A step up from digital silence would otherwise tell the stream's level.
        floor = taps[-1] - DYNAMIC_RANGE
        heard = [torch.relu(tap - floor) for tap in taps[:-1]]
        changes = [(heard[i] - heard[i + 2]) @ self.ripple_filter for i in (0, 1)]
        change = torch.tanh(0.5 * torch.cat(changes, -1))
        levels = [centred(heard[i]) for i in (0, 2)]
        trust = torch.sigmoid(self.trust(torch.cat(levels, -1)))
        x = gated(self.front(torch.cat([levels[0], 4 * change * trust], -1)), self.width)
        for block, dilation in zip(self.blocks, self.DILATIONS, strict=True):
            x = block(x, past, dilation * (layout.PHASES if every_hop else 1))
        logits: Tensor = self.out(x)
        return logits

    def forward(self, spectrum: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        past = Past(state)
        return self.logits(self.bands(spectrum), past), past.state()
