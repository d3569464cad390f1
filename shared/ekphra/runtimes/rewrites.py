"""Rewrites of an exported graph that leave its results as they are, and make it faster. They need the gpu extra."""

from typing import Any

import onnx_ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.rewriter import pattern

SWAP = [0, 2, 1, 3]  # of the tokens' axis and the heads'


class WholeAttention(pattern.RewriteRuleClassBase):
    """ONNX's Attention can find the heads within whole tokens, which saves four copies. A mask of nothing goes too."""

    def pattern(self, op: Any, query: Any, key: Any, value: Any) -> Any:
        shape, mask = pattern.Var("shape"), pattern.Var("mask", can_match_none=True)
        heads = [op.Transpose(op.Reshape(x, shape), perm=SWAP) for x in (query, key, value)]
        attended = op.Attention(*heads, mask, _outputs=["attended"])
        return op.Reshape(op.Transpose(attended, perm=SWAP), pattern.ANY_VALUE, _outputs=["joined"])

    def check(self, op: Any, *_: Any, **found: Any) -> Any:
        mask, joined = found["mask"], found["joined"]
        hides = mask is not None and not (mask.const_value is not None and _all_true(mask.const_value))
        whole = len(joined.shape) == 3 and all(found[name].shape == joined.shape for name in ("query", "key", "value"))
        return pattern.MatchResult() if whole and not hides else pattern.MatchResult().fail("another form")

    def rewrite(self, op: Any, query: Any, key: Any, value: Any, attended: Any, **_: Any) -> Any:
        count = attended.shape[1]
        return op.Attention(query, key, value, q_num_heads=count, kv_num_heads=count, **attended.producer().attributes)


def _all_true(tensor: Any) -> bool:
    return tensor.dtype == onnx_ir.DataType.BOOL and bool(tensor.numpy().all())


def rewrite(model: onnx_ir.Model) -> None:
    WholeAttention.rule().apply_to_model(model)
    RemoveUnusedNodesPass()(model)
