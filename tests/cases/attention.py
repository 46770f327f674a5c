import numpy as np

from tests.cases.table import Input, case, link, normal

# The second query sees no key.
MASK = Input("mask(3, 4)", lambda rng: np.arange(12).reshape(3, 4) % 8 < 3, "constant")


def torch_attention(torch, query, key, value, mask=None, causal=False, scale=None):
    attend = torch.nn.functional.scaled_dot_product_attention
    if causal:  # PyTorch's own switch aligns at the start
        queries, keys = query.shape[-2], key.shape[-2]
        mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return attend(query, key, value, mask, scale=scale, enable_gqa=query.ndim > 3)


def attention(*args, **kwargs):
    row = case("scaled_dot_product_attention", *args, **kwargs)
    return row.but(oracle="torch", torch=torch_attention)


def torch_layer(torch, params, query, key=None, value=None, causal=False):
    key = query if key is None else key
    value = key if value is None else value
    names = "query", "key", "value"
    weights = {f"{name[0]}_proj_weight": params[f"/{name}/W"] for name in names}
    y, _ = torch.nn.functional.multi_head_attention_forward(
        *(x.transpose(0, 1) for x in (query, key, value)),
        embed_dim_to_check=query.shape[2],
        num_heads=2,
        in_proj_weight=None,
        in_proj_bias=torch.cat([params[f"/{name}/b"] for name in names]),
        bias_k=None,
        bias_v=None,
        add_zero_attn=False,
        dropout_p=0.0,
        out_proj_weight=params["/output/W"],
        out_proj_bias=params["/output/b"],
        attn_mask=torch.ones(query.shape[1], key.shape[1]).triu(1).bool() if causal else None,
        use_separate_proj_weight=True,
        **weights,
    )
    return y.transpose(0, 1)


CASES = [
    attention(normal(2, 3, 2), normal(2, 4, 2), normal(2, 4, 5), causal=True),
    attention(normal(2, 3, 2), normal(1, 4, 2), normal(1, 4, 5), MASK),
    attention(normal(2, 3, 2), normal(2, 4, 2), normal(2, 4, 5), normal(3, 4), scale=0.5),
    attention(normal(1, 4, 5, 2), normal(1, 2, 6, 2), normal(1, 2, 6, 3), causal=True),
    link("MultiHeadAttention", 6, 2, initial_bias=0.25)
    .on(normal(2, 4, 6), causal=True)
    .but(oracle="torch", torch=torch_layer),
    link("MultiHeadAttention", 4, 2, 3, 5)
    .on(normal(2, 3, 4), normal(2, 4, 3), normal(2, 4, 5))
    .but(oracle="torch", torch=torch_layer),
]
