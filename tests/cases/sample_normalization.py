from tests.cases.table import case, link, normal

CASES = [
    case("layer_normalization", normal(3, 5), normal(5), normal(5)),
    case("layer_normalization", normal(2, 3, 4), normal(4), normal(4), 0.1).but(
        oracle="torch", torch=lambda torch, x, *rest: torch.layer_norm(x, [4], *rest)
    ),
    case("group_normalization", normal(2, 6, 2, 3), 2, normal(6), normal(6)),
    case("group_normalization", normal(2, 3, 4), 1, normal(3), normal(3), eps=0.1),
    case("group_normalization", normal(2, 8), 2, normal(8), normal(8), eps=0.1),
    case("local_response_normalization", normal(2, 6, 2, 1)),
    case("local_response_normalization", normal(2, 5), 2, 1, 0.5, 0.6),
    case("normalize", normal(3, 4)),
    case("normalize", normal(2, 3, 2), 0.1, (0, 2)),
    link("LayerNormalization").on(normal(3, 5)),
    link("LayerNormalization", 5, 0.1, 2, 1).on(normal(3, 5)),
    link("GroupNormalization", 2, initial_gamma=2).on(normal(2, 6, 2, 3)),
]
