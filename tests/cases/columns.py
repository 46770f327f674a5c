from tests.cases.table import case, normal


def folded(*args, **kwargs):
    return {
        "oracle": "torch",
        "torch": lambda torch, x, *_, **__: torch.nn.functional.fold(x.flatten(2), *args, **kwargs),
    }


CASES = [
    case("col2im", normal(2, 8, 2, 3), 2).but(**folded((3, 4), 2)),
    case("col2im", normal(1, 6, 3, 2), (3, 2), (2, 1), (1, 0), dilate=(1, 2), outsize=(6, 4)).but(
        **folded((6, 4), (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2))
    ),
]
