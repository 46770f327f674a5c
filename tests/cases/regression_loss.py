from tests.cases.table import away_from, case, labels, normal, positive, uniform

CASES = [
    case("mean_squared_error", normal(2, 3), normal(2, 3)),
    case("mean_absolute_error", normal(2, 3), normal(2, 3)),
    case("squared_error", normal(2, 3), normal(2, 3)),
    case("squared_difference", normal(), normal()),
    case("absolute_error", normal(2, 3), normal(2, 3)),
    case("huber_loss", normal(3, 4), normal(3, 4), 1.1),
    case("huber_loss", normal(6), normal(6), delta=0.7, reduce="no"),
    case("contrastive", normal(6, 2), normal(6, 2), labels(6, classes=2), 2.5),
    case("contrastive", normal(6, 2), normal(6, 2), labels(6, classes=2), 2, reduce="no"),
    case("triplet", normal(5, 2), normal(5, 2), normal(5, 2)),
    case("triplet", normal(5, 2), normal(5, 2), normal(5, 2), margin=1.5, reduce="no"),
    case("bernoulli_nll", uniform(2, 3, low=0, high=1), away_from([0], 2, 3)),
    case("bernoulli_nll", labels(2, 3, classes=2), normal(2, 3), reduce="no"),
    case("gaussian_nll", normal(2, 3), normal(2, 3), normal(3), reduce="mean"),
    case("gaussian_nll", normal(2, 3), normal(2, 3), positive(2, 3)),
    case("gaussian_kl_divergence", normal(2, 3), normal(2, 3)),
    case("gaussian_kl_divergence", normal(2, 3), normal(2, 3), reduce="no"),
]
