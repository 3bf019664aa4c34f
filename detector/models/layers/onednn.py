"""Matrix products and convolutions through oneDNN, which comes with torch.

torch leaves products in fp32 to MKL, which uses AVX-512 only on Intel's processors. On AMD's that have it,
oneDNN is twice as fast. These are the operations that torch's own compiler calls. They have no gradients.
Their results are detached, since autograd lets nothing write over a view that a custom function made.
"""

import torch
from torch import Tensor

_IS_BUILT = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()  # so on x86


def takes(x: Tensor) -> bool:
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _IS_BUILT and is_plain and bool(torch.backends.mkldnn.enabled)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").detach()


def convolve_rows(x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None, relu: bool) -> Tensor:
    """H W C to H W D with a filter of D C K 1, then the sum and the ReLU. It writes over any `plus`."""
    image, shape = _as_image(x), ([weight.shape[2] // 2, 0], [1, 1], [1, 1], 1)
    if plus is None:
        y = torch.ops.mkldnn._convolution_pointwise(
            image, weight, bias, *shape, "relu" if relu else "none", [], ""
        )
        return y[0].permute(1, 2, 0).detach()
    assert plus.is_contiguous()  # or the result would go to a copy
    after = "add", 1.0, "relu" if relu else None, (), ""
    torch.ops.mkldnn._convolution_pointwise_.binary(_as_image(plus), image, weight, bias, *shape, *after)
    return plus


def _as_image(x: Tensor) -> Tensor:
    return x.contiguous()[None].permute(0, 3, 1, 2)
