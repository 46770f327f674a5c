from tests.cases.table import case, link, normal


def layer_norm_of_channels(torch, x, gamma, beta, axis):
    return torch.layer_norm(x.movedim(axis, -1), gamma.shape, gamma, beta).movedim(-1, axis)


def rms_norm(torch, x, gamma, eps=1e-5, axis=-1):
    return torch.rms_norm(x.movedim(axis, -1), gamma.shape, gamma, eps).movedim(-1, axis)


def instance_norm(torch, x, gamma, beta):
    return torch.nn.functional.instance_norm(x, weight=gamma, bias=beta)


CASES = [
    case("layer_normalization", normal(3, 5), normal(5), normal(5)),
    case("layer_normalization", normal(2, 3, 4), normal(4), normal(4), 0.1).but(
        oracle="torch", torch=lambda torch, x, *rest: torch.layer_norm(x, [4], *rest)
    ),
    case("layer_normalization", normal(2, 5, 2, 3), normal(5), normal(5), axis=1).but(
        oracle="torch", torch=layer_norm_of_channels
    ),
    case("rms_normalization", normal(2, 3, 4), normal(4)).but(oracle="torch", torch=rms_norm),
    case("rms_normalization", normal(2, 4, 3, 2), normal(4), 0.1, 1).but(
        oracle="torch", torch=rms_norm
    ),
    case("instance_normalization", normal(2, 3, 2, 3), normal(3), normal(3)).but(
        oracle="torch", torch=instance_norm
    ),
    case("group_normalization", normal(2, 6, 2, 3), 2, normal(6), normal(6)),
    case("group_normalization", normal(2, 3, 4), 1, normal(3), normal(3), eps=0.1),
    case("group_normalization", normal(2, 8), 2, normal(8), normal(8), eps=0.1),
    case("local_response_normalization", normal(2, 6, 2, 1)),
    case("local_response_normalization", normal(2, 5), 2, 1, 0.5, 0.6),
    case("normalize", normal(3, 4)),
    case("normalize", normal(2, 3, 2), 0.5, -1),
    case("normalize", normal(2, 3, 2), 0.1, (0, 2)),
    link("LayerNormalization").on(normal(3, 5)),
    link("LayerNormalization", 5, 0.1, 2, 1).on(normal(3, 5)),
    link("LayerNormalization", axis=1).on(normal(2, 5, 3)).but(oracle=None),
    link("RMSNormalization").on(normal(2, 3, 5)).but(oracle=None),
    link("InstanceNormalization").on(normal(2, 3, 5)).but(oracle=None),
    link("GroupNormalization", 2, initial_gamma=2).on(normal(2, 6, 2, 3)),
]
