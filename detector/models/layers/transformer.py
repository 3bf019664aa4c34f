"""The pre-norm transformer block that the models share.

B sequences, N tokens, D width.
"""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class Block(nn.Module):
    def __init__(
        self,
        width: int,
        *,
        heads: int,
        mlp_width: int,
        dropout: float = 0.0,
        qkv_bias: bool = False,
        activation: type[nn.Module] = nn.GELU,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=qkv_bias)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_width), activation(), nn.Dropout(dropout), nn.Linear(mlp_width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, *, first_only: bool = False) -> Tensor:
        """B N D to B N D. A last block that is read at its class token needs `first_only`: B 1 D."""
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        if first_only:
            tokens, query = tokens[:, :1], query[:, :, :1]
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.dropout(self.project(attended))
        return tokens + self.dropout(self.mlp(self.mlp_norm(tokens)))
