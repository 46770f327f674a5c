from tests.cases.table import case, normal

CASES = [
    case("tensordot", normal(2, 3, 2), normal(3, 2, 4)),
    case("tensordot", normal(2, 3, 4), normal(4, 2, 3), axes=((1, 2), (2, 0))),
    case("einsum", "bij,bkj->kbi", normal(2, 3, 4), normal(2, 2, 4)),
    case("einsum", "...i,ij,j", normal(2, 3), normal(3, 2), normal(2)),
    case("einsum", "iji->j", normal(2, 3, 2)),
]
