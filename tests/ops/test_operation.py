"""What all operations share: refusing fields and tensors, by name."""

import numpy as np
import pytest

import hans
from hans import ops
from hans.codec.compressed_tensor import CompressedTensor
from tests.ops.against_numpy import check_all
from tests.ops.test_attention import encoder
from tests.ops.test_elementwise import activation, elewise

Rms, Layer = ops.RmsNormParam, ops.LayerNormParam
RMS, LAYER = Rms.RmsNormType.RMS_NORM_NORM, Layer.LayerNormType.LAYER_NORM_NORM
X = np.ones((4, 8), np.float32)


@pytest.mark.parametrize(
    ("param", "named"),
    [
        (ops.ActivationParam(), "activation_type"),
        (activation("RELU", scale=2.0), "scale"),
        (activation("SWIGLU_FORWARD", dim=0), "dim"),
        (ops.ElewiseParam(elewise_type=8), "elewise_type"),
        (elewise("CAST"), "out_tensor_type"),
        (elewise("ADD", muls_param=ops.ElewiseParam.MulsParam(var_attr=1.0)), "muls_param.var_attr"),
        (elewise("MULS", muls_param=2.0), "muls_param"),
        (ops.GatherParam(batch_dims=1), "batch_dims"),
        (Layer(), "layer_type"),
        (Layer(layer_type=LAYER, pre_norm_param=Layer.PreNormParam(epsilon=0.1)), "pre_norm_param.epsilon"),
        (Rms(layer_type=RMS, norm_param=Rms.NormParam(quant_type=ops.QuantType.QUANT_INT8)), "QUANT_INT8"),
        (Rms(layer_type=RMS, norm_param=Rms.NormParam(epsilon=-1)), "epsilon"),
        (ops.LinearParam(en_accum=True), "en_accum"),
        (ops.LinearParam(matmul_type=ops.LinearParam.MatmulType.MATMUL_EIN_SUM), "MATMUL_EIN_SUM"),
        (ops.RopeParam(cos_format=1), "cos_format"),
        *[(ops.SoftmaxParam(axes=axes), "axes") for axes in ([], [0, 2], [1, 0], [-1, 0], 1)],
        (ops.SplitParam(split_num=4), "split_num"),
        (ops.SplitParam(split_sizes=[1, 2, 3]), "split_sizes"),
        (ops.SelfAttentionParam(head_num=1), "calc_type"),
        (encoder(0, 0), "head_num"),
        (encoder(4, 3), "kv_head_num"),
        (encoder(1, 1, "ALIBI"), "MASK_TYPE_ALIBI"),
        (encoder(1, 1, window_size=8), "window_size"),
        (encoder(1, 1, is_triu_mask=1), "is_triu_mask"),
        (ops.PagedAttentionParam(head_num=1, has_quant_offset=True), "has_quant_offset"),
        (
            ops.ReshapeAndCacheParam(kv_cache_cfg=ops.ReshapeAndCacheParam.KvCacheCfg.K_CACHE_V_BYPASS),
            "BYPASS",
        ),
        (None, "param"),
        (ops.LinearParam, "param"),
    ],
)
def test_fields_are_refused_by_name(param, named):
    with pytest.raises(hans.ParameterError, match=named):
        ops.Operation(param)


def test_a_misspelt_field_is_not_accepted():
    with pytest.raises(AttributeError):
        ops.LinearParam().hasbias = False


@pytest.mark.parametrize(
    ("param", "inputs", "named"),
    [
        (ops.LinearParam(), [X, X], r"\[x, weight, bias\]"),
        (ops.LinearParam(), [X, X, None], "bias"),
        (ops.LinearParam(), [X, X, X[0]], "bias"),
        (ops.LinearParam(), [X, X.T, X[0]], "weight"),
        (ops.LinearParam(), [X, X.astype(np.int8), X[0]], "weight"),
        (ops.LinearParam(), [CompressedTensor(X), X, X[0]], "x cannot be"),
        (elewise("ADD"), [X, X.T], "broadcast"),
        (elewise("ADD"), [X, X.astype(np.int32)], "y must"),
        (activation("SWIGLU_FORWARD"), [X[:, :7]], "even"),
        (Rms(layer_type=RMS), [X, X], "gamma"),
        (Layer(layer_type=LAYER), [X, X[0], X[0]], "gamma"),
        (ops.SoftmaxParam(axes=[2]), [X], "axes"),
        (ops.SplitParam(split_num=3), [X], "split_num"),
        (ops.RopeParam(), [X, X, X, X, [3]], "seqlen"),
        (ops.RopeParam(rotary_coeff=3), [X, X, X, X, [4]], "rotary_coeff"),
        (ops.RopeParam(), [X, X[:, :6], X, X, [4]], "whole heads"),
        (encoder(1, 1), [X, X, X, [5]], "seqlen"),
        (encoder(1, 1), [X, X, X[:3], [4]], "tokens of v"),
        (encoder(1, 1, "NORM"), [X, X, X, X[:3], [4]], "mask"),
        (ops.GatherParam(axis=1, batch_dims=1), [X, [[0]]], "batch_dims"),
    ],
)
def test_tensors_are_refused_by_name(param, inputs, named):
    with pytest.raises(hans.ParameterError, match=named):
        ops.Operation(param).forward(inputs)


@pytest.mark.parametrize("second", [X[:2], np.zeros((2, 8), np.float16), np.zeros(16, np.float32), None])
def test_a_bad_out_stops_all_writing(second):
    first = np.zeros((2, 8), np.float32)
    with pytest.raises(hans.ParameterError, match=r"out\[1\]"):
        ops.Operation(ops.SplitParam()).forward([X], out=[first, second])
    assert not first.any()


def test_tensors_at_odd_addresses():
    x, out = (np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape) for _ in range(2))
    x[:] = 2
    ops.Operation(elewise("MUL")).forward([x, x], out=[out])
    assert (ops.Operation(ops.LinearParam(has_bias=False)).forward([x, out])[0] == 64).all()


def test_the_checks_for_other_architectures_hold_here(simd):
    assert check_all()
