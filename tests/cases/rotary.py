from tests.cases.table import case, labels, normal


def in_torch(torch, x, offset=0, positions=None, base=10000.0, interleaved=False):
    """Each pair is a complex number, which is multiplied by one of length 1."""
    steps, width = x.shape[-2:]
    positions = offset + (torch.arange(steps) if positions is None else positions)
    angles = positions[..., None] / base ** (torch.arange(0, width, 2).double() / width)
    parts = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    z = torch.complex(*parts) * torch.exp(1j * angles)
    return torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2)


CASES = [
    case("rotary_embedding", *args, **kwargs).but(oracle="torch", torch=in_torch)
    for args, kwargs in [
        ([normal(2, 2, 3, 4)], {}),
        ([normal(2, 3, 6), 100_000], {"base": 500.0, "interleaved": True}),
        ([normal(2, 2, 3, 4), 2], {"positions": labels(2, 1, 3, classes=50_000)}),
        ([normal(2, 3, 4)], {"positions": labels(3, classes=9), "interleaved": True}),
    ]
]
