from tests.cases.table import case, labels, link, normal


# Chainer's bilinear refuses float64.
def bilinear(torch, e1, e2, W, V1=None, V2=None, b=None):
    y = torch.nn.functional.bilinear(e1.flatten(1), e2.flatten(1), W.movedim(-1, 0), b)
    return y if V1 is None else y + e1 @ V1 + e2 @ V2


def bilinear_link(torch, params, e1, e2):
    return bilinear(torch, e1, e2, **{path[1:]: param for path, param in params.items()})


IN_TORCH = {"oracle": "torch", "torch": bilinear}
LINK_IN_TORCH = {"oracle": "torch", "torch": bilinear_link}

CASES = [
    case("embed_id", labels(5, classes=3), normal(4, 2)),
    case("embed_id", labels(2, 3, classes=4, ignore=-1), normal(4, 2), ignore_label=-1),
    case("bilinear", normal(2, 2, 2), normal(2, 3), normal(4, 3, 2)).but(**IN_TORCH),
    case(
        "bilinear",
        normal(2, 4),
        normal(2, 3),
        normal(4, 3, 2),
        normal(4, 2),
        normal(3, 2),
        normal(2),
    ).but(**IN_TORCH),
    link("EmbedID", 4, 2).on(labels(5, classes=4)),
    link("EmbedID", 4, 2, ignore_label=2).on(labels(2, 3, classes=4, ignore=2)),
    link("Bilinear", 4, 3, 2).on(normal(2, 4), normal(2, 3)).but(**LINK_IN_TORCH),
    link("Bilinear", 4, 3, 2, nobias=True).on(normal(2, 4), normal(2, 3)).but(**LINK_IN_TORCH),
]
